"""A reference for a batch that the original cannot take whole: the original, a few rows at a time."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from onnxmend.model.profile import Profile, Shape
from onnxmend.verification.interface import Array, Feed, model_inputs
from onnxmend.verification.runner import CannotRun, Outputs
from onnxmend.verification.subject import Subject


def run_in_rows(original: Subject, profile: Profile, feed: Feed) -> list[Outputs]:
    """The original's outputs for each part of the batch; none unless the profile asks for such a batch."""
    batched = {}
    for given in model_inputs(original.model):
        span = profile.get(given.name)
        if span is None or not span.min:
            continue
        declared = given.dims[0] if given.dims else ""
        if isinstance(declared, int) and (span.min[0], span.max[0]) != (declared, declared):
            batched[given.name] = declared
        elif isinstance(declared, str) and span.max[0] > 1:
            batched[given.name] = 1
    steps, sizes = set(batched.values()), {len(feed[name]) for name in batched}
    if len(steps) != 1 or len(sizes) != 1 or 0 in steps | sizes or steps == sizes:
        return []
    step, size = steps.pop(), sizes.pop()
    results = []
    for start in range(0, size, step):
        # A last part that is too short is filled up from the start of the batch.
        rows = np.arange(start, start + step) % size
        try:
            results.append(original.run(feed | {name: feed[name][rows] for name in batched}))
        except CannotRun:
            return []
    if size % step:
        results[-1] = {name: _first_rows(value, step, size % step) for name, value in results[-1].items()}
    return results


def joined(parts: list[Outputs], shapes: Mapping[str, Shape]) -> Outputs:
    """The parts as one batch, each output along the axis that gives it the shape in `shapes`."""
    return {name: _join([part[name] for part in parts], shapes.get(name)) for name in parts[0]}


def _first_rows(value: object, step: int, count: int) -> object:
    return value[:count] if isinstance(value, np.ndarray) and value.shape[:1] == (step,) else value


def _join(pieces: list[Array], shape: Shape | None) -> object:
    if not isinstance(pieces[0], np.ndarray):
        return [item for piece in pieces for item in piece]
    if pieces[0].shape == shape and all(np.array_equal(piece, pieces[0]) for piece in pieces):
        return pieces[0]
    for axis in range(pieces[0].ndim):
        if len({piece.shape[:axis] + piece.shape[axis + 1 :] for piece in pieces}) == 1:
            whole = np.concatenate(pieces, axis)
            if shape is None or whole.shape == shape:
                return whole
    return np.stack(pieces) if len({piece.shape for piece in pieces}) == 1 else pieces[0]
