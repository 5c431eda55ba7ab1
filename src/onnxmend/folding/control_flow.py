"""Replacing an If by one of its branches, and a Loop by its iterations."""

from __future__ import annotations

import onnx_ir as ir

from onnxmend.analysis.control_flow import runs_to_its_count, truth_of
from onnxmend.model.graphs import walk
from onnxmend.rewriting import Decline, Emitter, Site, Tensor, edit


def settle_if(site: Site, taken: bool, rule: str) -> list[ir.Node]:
    """Move one branch's nodes, names and all, to where the If was. Returns them."""
    branch: ir.Graph = site.attr("then_branch" if taken else "else_branch")
    assert site.node.graph is not None
    nodes, results = list(branch), list(branch.outputs)
    branch.outputs.clear()
    branch.remove(nodes)
    site.node.graph.insert_before(site.node, nodes)
    with edit(site.work, site, rule) as g:
        g.replace(site.node, [g.tensor(result) for result in results])
    return nodes


def constant_trips(loop: Site) -> int | None:
    """How often a Loop runs, if that is proven."""
    if loop.optional(1) is not None and truth_of(loop.fact(1)) is False:
        return 0
    limit = loop.constant(0)
    return max(int(limit.item()), 0) if limit is not None and runs_to_its_count(loop) else None


def body_size(loop: Site) -> int:
    return sum(1 for _ in walk(loop.attr("body")))


def unroll_loop(loop: Site, g: Emitter, most_trips: int) -> list[Tensor]:
    """The Loop's outputs, from copies of its body. Each copy must prove whether another follows."""
    body: ir.Graph = loop.attr("body")
    limit = loop.constant(0)
    if loop.optional(0) is not None and limit is None:
        raise Decline("its trip count is computed at run time")
    go_on = g.optional(1)
    go_on = g.const(True) if go_on is None else go_on
    carried = [g.input(index) for index in range(2, len(loop.node.inputs))]
    counter_shape = loop.analysis[body.inputs[0]].static_shape or ()
    stacked: list[list[Tensor]] = []
    while limit is None or len(stacked) < limit.item():
        if go_on.constant is None:
            raise Decline("whether it goes on is decided at run time")
        if not go_on.constant.item():
            break
        if len(stacked) == most_trips:
            raise Decline(f"it runs more than {most_trips} times")
        arguments = [g.const(len(stacked)).reshape(counter_shape), go_on, *carried]
        renewed = g.replay(body, dict(zip(body.inputs, arguments, strict=True)))
        go_on, *outputs = map(renewed, body.outputs)
        carried, rows = outputs[: len(carried)], outputs[len(carried) :]
        stacked.append(rows)
    if not stacked and len(loop.node.outputs) > len(carried):
        raise Decline("it never runs, so the shapes of its stacked outputs are not defined")
    return carried + [g.stack(column, 0) for column in zip(*stacked, strict=True)]
