"""The script that runs the parts of a split model in turn."""

from __future__ import annotations

import json

import onnx_ir as ir

from onnxmend.model.graphs import runtime_inputs
from onnxmend.model.metadata import OVERFLOW_KEY, PADDED_OUTPUTS_KEY

# For Python 3.6, which is what JetPack 4 has. Names enter it only as literals.
_TEMPLATE = '''"""Runs a model that onnxmend split. Keep this file beside the parts.

    outputs = run({{"name": array}}, engine)

`engine` runs the engine built from ENGINE: a function from a dict of NumPy arrays to another, such as
the `infer` of Polygraphy's TrtRunner. Without it, onnxruntime runs that part too.

    python THIS_FILE inputs.npz outputs.npz
"""

import functools
import os
import sys
import zipfile

import numpy as np
import onnxruntime

BEFORE = {before!a}
ENGINE = {engine!a}
AFTER = {after!a}
# The types that the engine takes, and those that its results must be given back.
ENGINE_INPUTS = {engine_inputs!a}
ENGINE_OUTPUTS = {engine_outputs!a}
# For each padded result, by axis, the output that says how many entries are valid.
PADDED = {padded!a}
OVERFLOW = {overflow!a}
OUTPUTS = {outputs!a}


@functools.lru_cache(maxsize=None)
def _session(file):
    options = onnxruntime.SessionOptions()
    # As when the parts were verified.
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    path = os.path.join(os.path.dirname(os.path.abspath(__file__)), file)
    return onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])


def _in_onnxruntime(file, values):
    if file is None:
        return {{}}
    session = _session(file)
    results = session.run(None, {{each.name: values[each.name] for each in session.get_inputs()}})
    return dict(zip((each.name for each in session.get_outputs()), results))


def run(inputs, engine=None):
    values = dict(inputs)
    values.update(_in_onnxruntime(BEFORE, values))
    feed = {{name: np.asarray(values[name], dtype, order="C") for name, dtype in ENGINE_INPUTS.items()}}
    results = _in_onnxruntime(ENGINE, feed) if engine is None else engine(feed)
    if OVERFLOW is not None and np.any(results[OVERFLOW]):
        raise OverflowError("An assumed bound was passed: split the model again with a larger --bound.")
    for name, dtype in ENGINE_OUTPUTS.items():
        # A copy, since an engine may reuse its buffers.
        values[name] = np.array(results[name], dtype)
        for axis, count in PADDED.get(name, {{}}).items():
            values[name] = values[name].take(np.arange(results[count].item()), int(axis))
    values.update(_in_onnxruntime(AFTER, values))
    return {{name: values[name] for name in OUTPUTS}}


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    outputs = run(np.load(sys.argv[1]))
    with zipfile.ZipFile(sys.argv[2], "w") as archive:
        for name, array in outputs.items():
            with archive.open(name + ".npy", "w", force_zip64=True) as entry:
                np.save(entry, array)
'''


def chain_script(
    files: tuple[str | None, str, str | None], whole: ir.Model, cut: ir.Model, repaired: ir.Model
) -> str:
    """`files` are the parts in order. `cut` is the engine's part as it was before it was `repaired`."""
    before, engine, after = files
    return _TEMPLATE.format(
        before=before,
        engine=engine,
        after=after,
        engine_inputs=_types(runtime_inputs(repaired)),
        engine_outputs=_types(list(cut.graph.outputs)),
        padded=json.loads(repaired.metadata_props.get(PADDED_OUTPUTS_KEY, "{}")),
        overflow=repaired.metadata_props.get(OVERFLOW_KEY),
        outputs=[value.name for value in whole.graph.outputs],
    )


def _types(values: list[ir.Value]) -> dict[str | None, str | None]:
    return {value.name: None if value.dtype is None else value.dtype.numpy().name for value in values}
