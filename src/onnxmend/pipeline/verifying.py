"""`verify`: whether two models compute the same."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from pathlib import Path

from onnxmend.model.batch import BatchSizes, with_batch
from onnxmend.model.load import ModelSource
from onnxmend.model.profile import Shapes, make_profile
from onnxmend.pipeline.job import Job
from onnxmend.pipeline.results import VerifyReport
from onnxmend.progress import Progress, silent
from onnxmend.verification.compare import compare_models
from onnxmend.verification.samples import SampleSource


def verify(
    original: ModelSource,
    repaired: ModelSource,
    *,
    shapes: Shapes | None = None,
    min_shapes: Shapes | None = None,
    opt_shapes: Shapes | None = None,
    max_shapes: Shapes | None = None,
    batch: BatchSizes | None = None,
    samples: Sequence[SampleSource] = (),
    tolerance: float | None = None,
    progress: Progress = silent,
) -> VerifyReport:
    """Compare in onnxruntime. Without shapes, the ranges are those that `fix` recorded in `repaired`."""
    after = Job.open(repaired, {})
    before = Job.open(original, {})
    known = {value.name for value in before.model.graph.inputs}
    recorded = {name: span for name, span in after.profile.items() if name in known}
    ranges = recorded | make_profile(shapes, min_shapes, opt_shapes, max_shapes)
    before = before.narrowed(ranges if batch is None else with_batch(before.model, ranges, batch), samples)
    with tempfile.TemporaryDirectory(prefix="onnxmend-") as scratch:
        verification = compare_models(
            before.on_disk(Path(scratch)),
            after.on_disk(Path(scratch), "repaired.onnx"),
            profile=before.profile,
            samples=before.samples,
            tolerance=tolerance,
            progress=progress,
            original_model=before.model,
            repaired_model=after.model,
        )
    return VerifyReport(before.label, after.label, verification)
