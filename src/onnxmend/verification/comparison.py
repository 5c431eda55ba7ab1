"""Compare two models on one feed."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from onnxmend.model.profile import Profile
from onnxmend.verification.batching import joined, run_in_rows
from onnxmend.verification.divergence import first_divergence
from onnxmend.verification.evidence import Evidence
from onnxmend.verification.interface import Array, Feed, model_inputs, shapes_of
from onnxmend.verification.outputs import BrokenContract, Decoder
from onnxmend.verification.quantised import tie_allowance
from onnxmend.verification.result import OutputCheck, Run
from onnxmend.verification.runner import CannotRun, Outputs, TooSlow
from onnxmend.verification.subject import Subject
from onnxmend.verification.tolerance import check_arrays

_RERUNS = 24  # a few random bits can come out the same several times in a row


@dataclass
class Comparison:
    original: Subject
    repaired: Subject
    decoder: Decoder
    profile: Profile
    tolerance: float | None
    evidence: Evidence

    def run(self, label: str, feed: Feed, is_sample: bool) -> None:
        """Add one run to the evidence. Raises `CannotRun` if the original gives nothing to compare with."""
        record = Run(label, shapes_of(feed))
        want, parts = self._reference(feed)
        try:
            got = self.repaired.run(feed)
        except CannotRun as error:
            if isinstance(want, CannotRun) and not self._batch_was_opened():
                raise want from error
            self.evidence.runs.append(dataclasses.replace(record, error=str(error)))
            self.evidence.failure = f"The repaired model does not run ({label}): {error}."
            return
        if self.decoder.overflowed(got):
            self.evidence.runs.append(dataclasses.replace(record, overflowed=True))
            if is_sample:
                self.evidence.failure = f"{label} overflows an assumed bound: raise it with --bound."
            else:
                self.evidence.note(f"Not compared, because it overflowed an assumed bound: {label}.")
            return
        if isinstance(want, CannotRun):
            want = self._joined(parts, got)
        elif self._shapes_differ(want, got) and (parts := run_in_rows(self.original, self.profile, feed)):
            # With its batch baked into a Reshape, an original may run on a larger one and scramble it.
            want, parts = (
                (want, [])
                if self._shapes_differ(joined(parts, _shapes(got)), got)
                else (self._joined(parts, got), parts)
            )
        checks = self._check_all(want, got) if parts else self._check_with_care(feed, want, got)
        self.evidence.runs.append(dataclasses.replace(record, outputs=tuple(checks)))
        if failed := [check for check in checks if not check.ok]:
            self.evidence.failure = f"The output '{failed[0].name}' {failed[0].problem} ({label})."
            if not parts:
                names = {check.name for check in failed}
                found = first_divergence(self.original, self.repaired, feed, names, self.tolerance)
                self.evidence.first_divergence = found
            return
        for name, value in want.items():
            self.evidence.observe(name, self.decoder.as_array(name, value))

    def _reference(self, feed: Feed) -> tuple[Outputs | CannotRun, list[Outputs]]:
        """The original's outputs; or why it has none, and its outputs for the parts of the batch."""
        try:
            return self.original.run(feed), []
        except CannotRun as error:
            if isinstance(error, TooSlow) or not (parts := run_in_rows(self.original, self.profile, feed)):
                raise
            return error, parts

    def _joined(self, parts: list[Outputs], got: Outputs) -> Outputs:
        self.evidence.note(
            "The original has a fixed batch, so it was run on larger batches a part at a time."
        )
        return joined(
            parts, {name: shape for name, shape in _shapes(got).items() if name not in self.decoder.padding}
        )

    def _batch_was_opened(self) -> bool:
        before = {given.name: (given.dims or ())[:1] for given in model_inputs(self.original.model)}
        return any(
            (given.dims or ())[:1] != before[given.name] for given in model_inputs(self.repaired.model)
        )

    def _shapes_differ(self, want: Outputs, got: Outputs) -> bool:
        shapes = _shapes(got)
        return any(
            shapes.get(name, shape) != shape
            for name, shape in _shapes(want).items()
            if name not in self.decoder.padding
        )

    def _check_with_care(self, feed: Feed, want: Outputs, got: Outputs) -> list[OutputCheck]:
        """Strictly, except where the original does not agree with itself: at random, or on rounding ties."""
        checks = self._check_all(want, got)
        if self.original.has_random_operators:
            checks = self._check_random(feed, want, got, checks)
        if any(check.mismatched for check in checks) and (nudged := self.original.run_nudged(feed)):
            checks = [c if c.ok else self._check(c.name, want, got, nudged) for c in checks]
            if all(check.ok for check in checks):
                self.evidence.note(
                    "The model is quantised: differences were accepted up to twice as large as "
                    "those that rounding ties cause in the original itself."
                )
        return checks

    def _check_random(
        self, feed: Feed, want: Outputs, got: Outputs, checks: list[OutputCheck]
    ) -> list[OutputCheck]:
        random = self.evidence.random
        reshaped: set[str] = set()
        for _ in range(_RERUNS):
            again = self.original.run(feed)
            for name in want:
                first, second = (self.decoder.as_array(name, run[name]) for run in (want, again))
                if not check_arrays(name, first, second, self.tolerance).ok:
                    random.add(name)
                if first.shape != second.shape:
                    reshaped.add(name)
            checks = [
                self._check_form(c, want, got, c.name in reshaped) if c.name in random else c for c in checks
            ]
            if all(check.ok for check in checks):
                break
        return checks

    def _check_form(self, check: OutputCheck, want: Outputs, got: Outputs, sizes_vary: bool) -> OutputCheck:
        try:
            expected, found = self.decoder.pair(check.name, want[check.name], got)
        except BrokenContract:
            return check
        if expected.shape != found.shape and not (sizes_vary and expected.ndim == found.ndim):
            return check
        if (expected.dtype.kind == "f") > (found.dtype.kind == "f"):
            return OutputCheck(
                check.name, ok=False, problem=f"is {found.dtype} where the original is {expected.dtype}"
            )
        return OutputCheck(check.name, ok=True, size=expected.size, empty=not expected.size)

    def _check_all(self, want: Outputs, got: Outputs) -> list[OutputCheck]:
        return [self._check(name, want, got) for name in self.evidence.outputs]

    def _check(self, name: str, want: Outputs, got: Outputs, nudged: Sequence[Outputs] = ()) -> OutputCheck:
        try:
            expected, found = self.decoder.pair(name, want[name], got)
        except BrokenContract as error:
            return OutputCheck(name, ok=False, problem=str(error))
        others: list[Array] = [self.decoder.as_array(name, outputs[name]) for outputs in nudged]
        return check_arrays(name, expected, found, self.tolerance, tie_allowance(expected, others))


def _shapes(outputs: Outputs) -> dict[str, tuple[int, ...]]:
    return {name: value.shape for name, value in outputs.items() if isinstance(value, np.ndarray)}
