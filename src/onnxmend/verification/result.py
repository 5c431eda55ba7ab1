"""What verification found. Every field is plain data, so `dataclasses.asdict` gives valid JSON."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Status = Literal["passed", "failed", "inconclusive", "not-run"]


@dataclass(frozen=True)
class OutputCheck:
    """One output in one run."""

    name: str
    ok: bool
    max_abs_error: float = 0.0
    max_rel_error: float = 0.0  # relative to the largest finite value of the original's output
    mismatched: int = 0
    size: int = 0
    empty: bool = False
    constant: bool = False  # several values, all the same
    problem: str = ""


@dataclass(frozen=True)
class Run:
    label: str
    shapes: dict[str, tuple[int, ...]]
    outputs: tuple[OutputCheck, ...] = ()
    overflowed: bool = False  # the repaired model passed an assumed bound, so nothing was compared
    error: str = ""  # why the repaired model gave no outputs

    @property
    def ok(self) -> bool:
        return not self.error and all(output.ok for output in self.outputs)


@dataclass(frozen=True)
class OutputSummary:
    """One output over all runs."""

    name: str
    ok: bool
    max_abs_error: float
    max_rel_error: float
    mismatched: int
    exercised: bool  # seen to depend on the input
    random: bool  # compared by shape and type only


@dataclass(frozen=True)
class Skipped:
    label: str
    reason: str


@dataclass(frozen=True)
class Verification:
    status: Status
    reason: str
    runs: tuple[Run, ...] = ()
    outputs: tuple[OutputSummary, ...] = ()
    first_divergence: str | None = None
    skipped: tuple[Skipped, ...] = ()
    notes: tuple[str, ...] = ()
