"""A layered layout for a small graph: rows by depth, and a lane for each edge that skips a row."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

Point = tuple[float, float]

_GAP_ACROSS, _GAP_DOWN, _MARGIN = 14, 30, 10
_SWEEPS = 4


@dataclass(frozen=True)
class Layout:
    width: float
    height: float
    corners: list[Point]
    """The top left of each box."""
    routes: dict[tuple[int, int], list[Point]]
    """An even number of points for each edge: it bends from the first to the second, runs straight to
    the third, and so on."""


@dataclass(eq=False)
class _Slot:
    """A box, or the place where an edge passes a row."""

    row: int
    width: float = 0
    height: float = 0
    x: float = 0
    above: list[_Slot] = field(default_factory=list)
    below: list[_Slot] = field(default_factory=list)


def lay_out(sizes: Sequence[Point], edges: Sequence[tuple[int, int]]) -> Layout:
    """An edge that would close a cycle, as summing up nodes can make one, is left out."""
    depths = _depths(len(sizes), edges)
    boxes = [_Slot(depth, *size) for depth, size in zip(depths, sizes, strict=True)]
    chains = {
        (a, b): [boxes[a], *map(_Slot, range(depths[a] + 1, depths[b])), boxes[b]]
        for a, b in edges
        if depths[a] < depths[b]
    }
    for chain in chains.values():
        for upper, lower in itertools.pairwise(chain):
            upper.below.append(lower)
            lower.above.append(upper)
    slots = [*boxes, *(slot for chain in chains.values() for slot in chain[1:-1])]
    rows = [[slot for slot in slots if slot.row == row] for row in range(max(depths) + 1)]
    width = _spread(rows)
    heights = [max((slot.height for slot in row), default=0) + _GAP_DOWN for row in rows]
    tops = list(itertools.accumulate(heights, initial=float(_MARGIN)))

    def route(chain: list[_Slot]) -> list[Point]:
        first, *lanes, last = chain
        start = _port(first, first.below, chain[1])
        points = [(start, tops[first.row] + first.height)] * 2 + [(start, tops[first.row + 1] - _GAP_DOWN)]
        for lane in lanes:
            points += [(lane.x, tops[lane.row]), (lane.x, tops[lane.row + 1] - _GAP_DOWN)]
        return [*points, (_port(last, last.above, chain[-2]), tops[last.row])]

    corners = [(box.x - box.width / 2, tops[box.row]) for box in boxes]
    routes = {edge: route(chain) for edge, chain in chains.items()}
    return Layout(width, tops[-1] - _GAP_DOWN + _MARGIN, corners, routes)


def _depths(count: int, edges: Sequence[tuple[int, int]]) -> list[int]:
    depths: dict[int, int] = {}

    def depth(box: int) -> int:
        if box not in depths:
            depths[box] = -1
            depths[box] = 1 + max((depth(a) for a, b in edges if b == box), default=-1)
        return depths[box]

    # A box sinks to just above its readers, which keeps edges short.
    for box in sorted(range(count), key=depth, reverse=True):
        readers = [depths[b] for a, b in edges if a == box and depths[b] > depths[box]]
        depths[box] = min(readers, default=depths[box] + 1) - 1
    return [depths[box] for box in range(count)]


def _spread(rows: list[list[_Slot]]) -> float:
    """Order each row by where its neighbours are, and centre it. Returns the width of all."""
    spans = [sum(slot.width + _GAP_ACROSS for slot in row) - _GAP_ACROSS for row in rows]
    width = max(spans) + 2 * _MARGIN
    for sweep in range(_SWEEPS + 1):
        is_upward = sweep % 2 == 1
        for row, span in list(zip(rows, spans, strict=True))[:: -1 if is_upward else 1]:
            row.sort(key=lambda slot: fmean(n.x for n in (slot.below if is_upward else slot.above) or [slot]))
            left = (width - span) / 2
            for slot in row:
                slot.x = left + slot.width / 2
                left += slot.width + _GAP_ACROSS
    return width


def _port(box: _Slot, neighbours: list[_Slot], neighbour: _Slot) -> float:
    """Where an edge meets a box. Several keep apart, in the order of their other ends."""
    place = sorted(neighbours, key=lambda each: each.x).index(neighbour) + 1
    return box.x + box.width * (place / (len(neighbours) + 1) - 0.5)
