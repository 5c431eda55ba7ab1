"""The pass as a whole: one edit that ends in padded outputs, their counts, and an overflow flag."""

from __future__ import annotations

import json

import onnx_ir as ir

import onnxmend.bounding.handlers  # noqa: F401
from onnxmend.bounding.assumptions import Assumption, sentences
from onnxmend.bounding.padded import Padded
from onnxmend.bounding.sizes import most
from onnxmend.bounding.sources import all_sources, keeps_native_shapes
from onnxmend.bounding.step import Step, Unhandled
from onnxmend.bounding.walker import Walker
from onnxmend.lowerings import has_lowering, lower
from onnxmend.model.graphs import values_of, walk
from onnxmend.model.metadata import OVERFLOW_KEY, PADDED_OUTPUTS_KEY
from onnxmend.model.provenance import Origin
from onnxmend.rewriting import Decline, Emitter, Tensor, Workspace, edit

RULE = "data-dependent-shape"

# Counts are compared with Min and Max, which take integers from this opset on.
_OPSET = 12
# TensorRT counts a tensor's elements in 32 bits.
_MOST_ELEMENTS = 2**31 - 1


def bound_shapes(work: Workspace) -> None:
    work.require_opset(_OPSET)
    try:
        with edit(work, None, RULE) as g:
            walker = Walker(g, all_sources(work), keeps_native_shapes(work))
            walker.run(work.model.graph)
            added, padding = _redirect(walker)
            _check(g)
    except Unhandled as unhandled:
        # Its parts may each have a handler. The engine comes back here after the change.
        site = work.site(unhandled.node)
        if not has_lowering(site):
            raise
        with edit(work, site, RULE) as g:
            g.replace(site.node, lower(site, g))
        return
    _publish(walker, added, padding)


def _redirect(walker: Walker) -> tuple[dict[str, Tensor], dict[str, dict[str, str]]]:
    """The outputs to add, by name, and for each padded output the names of its counts."""
    g, graph = walker.g, walker.g.work.model.graph
    taken = {value.name for each in g.work.model.graphs() for value in values_of(each)}
    added: dict[str, Tensor] = {}
    padding: dict[str, dict[str, str]] = {}

    def add(wanted: str, x: Tensor) -> str:
        name = g.work.fresh_name(wanted) if wanted in taken or wanted in added else wanted
        added[name] = g.copy_of(x.cast(ir.DataType.INT32).reshape([1]))
        return name

    outputs = [value for value in dict.fromkeys(graph.outputs) if value in walker.values]
    for value in outputs:
        name, node = value.name or "", value.producer()
        assert node is not None
        g.origin = Origin(name, "output")
        result = _capped(walker, Step(node, walker).made(walker[value]))
        g.redirect(value, result.filled(0).data)
        for axis, count in sorted(result.counts.items()):
            suffix = "_count" if len(result.counts) == 1 else f"_count_{axis}"
            padding.setdefault(name, {})[str(axis)] = add(name + suffix, count)
    for value, held in walker.values.items():
        # Names outlive the pass wherever a tensor is still the same.
        if isinstance(held, Padded) and not held.counts and value not in outputs:
            g.redirect(value, held.data)
    if (overflow := walker.overflow()) is not None:
        padding[""] = {"": add("overflow", overflow)}
    return added, padding


def _capped(walker: Walker, result: Padded) -> Padded:
    """A bare `--bound N` also limits an output's leading padded axis."""
    bound = walker.g.work.wishes.bounds.get("")
    if bound is None or not result.counts:
        return result
    axis = min(result.counts)
    count = result.counts[axis]
    if most(count) <= bound:
        return result
    walker.assume(Assumption(walker.g.origin, "entries", bound, ""), count > bound)
    return result.resized({axis: walker.g.minimum(count, bound)})


def _check(g: Emitter) -> None:
    analysis = g.work.analysis
    for node in walk(g.scopes[0].nodes):
        if node in analysis.mismatches:
            raise Decline(f"'{node.name}' would fail once its shapes are fixed: {analysis.mismatches[node]}")
        for value in node.outputs:
            if _MOST_ELEMENTS < (size := analysis[value].largest_size) < float("inf"):
                raise Decline(
                    f"at its bound, '{node.name}' would hold {size:,} elements; "
                    "give a smaller one with --bound NODE=N"
                )


def _publish(walker: Walker, added: dict[str, Tensor], padding: dict[str, dict[str, str]]) -> None:
    work = walker.g.work
    metadata, overflow = work.model.metadata_props, padding.pop("", {}).get("")
    for name, x in added.items():
        x.value.name = name
        work.model.graph.outputs.append(x.value)
    if padding:
        metadata[PADDED_OUTPUTS_KEY] = json.dumps(
            json.loads(metadata.get(PADDED_OUTPUTS_KEY, "{}")) | padding
        )
        names = ", ".join(f"'{name}'" for name in padding)
        work.interface_changes.append(
            f"Padded to a fixed length, with the valid entries first and a count in a new output: {names}."
        )
    if overflow is not None:
        metadata[OVERFLOW_KEY] = overflow
        work.interface_changes.append(
            f"The new output '{overflow}' is 1 if an assumed bound was too small. The results are then wrong."
        )
    for sentence in sentences(walker.assumptions):
        work.note(sentence)
    for name in sorted(work.wishes.bounds.keys() - walker.wishes_used - {""}):
        work.note(f"--bound {name}=N had no effect: no node of that name makes a data-dependent size.")
