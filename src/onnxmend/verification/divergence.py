"""Find the first tensor on which two models part ways."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import onnx_ir as ir

from onnxmend.verification.interface import Array, Feed
from onnxmend.verification.runner import CannotRun, Outputs
from onnxmend.verification.subject import Subject
from onnxmend.verification.tolerance import check_arrays

_VALUES_PER_PASS = 2**26  # held at once for both models together
_PASSES = 8
_MAKES_NO_TENSOR = {
    *("SequenceEmpty", "SequenceConstruct", "SequenceInsert", "SequenceErase", "SequenceMap"),
    *("SplitToSequence", "Optional", "ZipMap"),
}
_TAKES_NO_TENSOR = {
    *("SequenceAt", "SequenceLength", "SequenceInsert", "SequenceErase", "SequenceMap"),
    *("ConcatFromSequence", "OptionalHasElement", "OptionalGetElement"),
}


def first_divergence(
    original: Subject, repaired: Subject, feed: Feed, failed: Collection[str], tolerance: float | None
) -> str | None:
    """The first tensor of both main graphs that differs and leads to one of the `failed` outputs."""
    shared = _tensors(repaired.model)
    relevant = _ancestors([value for value in original.model.graph.outputs if value.name in failed])
    sorted_tensors = _tensors(original.copy())
    names = [name for name in sorted_tensors if name in shared and name in relevant and name not in failed]
    try:
        sizes = [_fetch(subject, names, feed, sizes_only=True) for subject in (original, repaired)]
        windows = _windows({name: sum(int(found[name]) for found in sizes) for name in names})
        for window in itertools.islice(windows, _PASSES):
            want, got = _fetch(original, window, feed), _fetch(repaired, window, feed)
            for name in window:
                if _differs(want[name], got[name], tolerance):
                    return name
    except CannotRun:
        return None
    if next(windows, None) is not None:
        return None
    return next((name for name in sorted_tensors if name in failed), None)


def _tensors(model: ir.Model) -> dict[str, ir.Value]:
    return {
        value.name: value
        for node in model.graph
        for value in node.outputs
        if value.name and node.op_type not in _MAKES_NO_TENSOR and _is_tensor(value)
    }


def _is_tensor(value: ir.Value) -> bool:
    return isinstance(value.type, ir.TensorType | None) and not any(
        operand == 0 and node.op_type in _TAKES_NO_TENSOR for node, operand in value.uses()
    )


def _ancestors(outputs: Sequence[ir.Value]) -> set[str | None]:
    seen, pending = set(outputs), list(outputs)
    while pending:
        if (node := pending.pop().producer()) is None:
            continue
        graphs = [
            found.as_graph() for found in node.attributes.values() if found.type == ir.AttributeType.GRAPH
        ]
        sources = {*node.inputs, *(value for graph in graphs for value in graph.outputs)}
        new = {value for value in sources if value is not None} - seen
        seen |= new
        pending += new
    return {value.name for value in seen}


def _fetch(subject: Subject, names: Sequence[str], feed: Feed, sizes_only: bool = False) -> Outputs:
    if not names:
        return {}
    model = subject.copy()
    tensors = _tensors(model)
    values = [tensors[name] for name in names]
    if sizes_only:
        nodes = [
            ir.node("Size", [value], outputs=[ir.Value(name=f"onnxmend.size.{value.name}")])
            for value in values
        ]
        model.graph.extend(nodes)
        model.graph.opset_imports.setdefault("", 17)
        values = [node.outputs[0] for node in nodes]
    model.graph.outputs.extend([value for value in values if not value.is_graph_output()])
    outputs = subject.runner.run_once(model, feed)
    return {name: outputs[value.name or ""] for name, value in zip(names, values, strict=True)}


def _windows(sizes: Mapping[str, int]) -> Iterator[list[str]]:
    window: list[str] = []
    held = 0
    for name, size in sizes.items():
        if size > _VALUES_PER_PASS:
            continue
        if held + size > _VALUES_PER_PASS:
            yield window
            window, held = [], 0
        window.append(name)
        held += size
    if window:
        yield window


def _differs(want: Array, got: Array, tolerance: float | None) -> bool:
    """Inner tensors may be padded, narrowed or shifted between the 8-bit types, which is no divergence."""
    if {want.dtype.name, got.dtype.name} == {"uint8", "int8"}:
        return False
    if want.ndim == got.ndim and want.ndim:
        got = got[tuple(map(slice, want.shape))]
    if want.dtype == np.int64 and got.dtype == np.int32:
        want = np.asarray(want.clip(np.iinfo(np.int32).min, np.iinfo(np.int32).max))
    return not check_arrays("", want, got, tolerance).ok
