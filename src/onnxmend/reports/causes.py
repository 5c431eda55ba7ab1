"""Findings grouped by cause, so that a fault at a hundred nodes takes a few lines."""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar, get_args

from rich.cells import cell_len

from onnxmend.findings import Finding, Severity
from onnxmend.reports.page import Page, Style
from onnxmend.reports.wording import counted, listed, sentence
from onnxmend.targets.versions import parse_version

K = TypeVar("K", bound=Hashable)

_FEW = 3
_MOST_CULPRITS = 12
_OPERATOR = "\0"
_STYLES: dict[str, Style] = {"repaired": "good", "unknown": "caution", "warning": "caution"}


@dataclass(frozen=True)
class Cause:
    """The findings of one rule that met the same fate."""

    findings: tuple[Finding, ...]

    @property
    def first(self) -> Finding:
        return self.findings[0]

    @property
    def label(self) -> str:
        return self.first.severity if self.first.status == "open" else self.first.status

    @property
    def nodes(self) -> list[str]:
        return _distinct(each.node for each in self.findings)


def causes_of(findings: Iterable[Finding]) -> list[Cause]:
    """What blocks comes first, and of that what has no repair."""

    def fate(each: Finding) -> tuple[object, ...]:
        severity = each.severity if each.status == "open" else ""
        return each.rule, each.status, severity, each.blocks and not each.remedy, _form(each.refusal, each)

    def urgency(cause: Cause) -> tuple[object, ...]:
        first = cause.first
        rank = get_args(Severity).index(first.severity)
        return not first.blocks, first.blocks and bool(first.remedy), rank, first.rule

    return sorted((Cause(tuple(group)) for group in _grouped(findings, fate).values()), key=urgency)


def show_causes(page: Page, findings: Iterable[Finding], verbose: bool) -> None:
    page.gap()
    for cause in causes_of(findings):
        _show(page, cause, verbose)


def _show(page: Page, cause: Cause, verbose: bool) -> None:
    first, nodes = cause.first, cause.nodes
    title = first.rule + (f", {counted(len(nodes), 'place')}" if len(nodes) > 1 else "")
    label, style = f"{cause.label:9}", _STYLES.get(cause.label, "bad")
    if verbose:
        page.say(title, label=label, style=style)
        for group in _grouped(cause.findings, lambda each: (each.message, each.lifted_in)).values():
            page.say(f"{sentence(group[0].message)} {_lifted(group)}", indent=2)
            page.code(_distinct(map(_place, group)), indent=4)
        explanation = []
    else:
        shown = (
            _MOST_CULPRITS if first.status == "refused" else _fitting(nodes, page.width - len(label + title))
        )
        names = _named(cause) if first.status == "refused" else nodes
        page.say(f"{title}: {listed(names, shown)}" if nodes else title, label=label, style=style, keep=names)
        explanation = [*_reasons(cause.findings), _lifted(cause.findings)]
    page.say(" ".join(filter(None, [*explanation, *_way_forward(cause, verbose)])), indent=2)
    if not verbose and (source := next(filter(None, (f.source_line for f in cause.findings)), None)):
        page.say(source, label="From ", indent=2)


def _fitting(nodes: Sequence[str], room: int) -> int:
    """How many names fit on the line. One is shown whatever its length."""
    return next((n for n in range(_FEW, 1, -1) if cell_len(listed(nodes, n)) + 2 <= room), 1)


def _named(cause: Cause) -> list[str]:
    return _distinct(_with_operator(each) for each in cause.findings)


def _with_operator(finding: Finding) -> str:
    return f"{finding.node} ({finding.op_type})" if finding.node and finding.op_type else finding.node


def _place(finding: Finding) -> str:
    return _with_operator(finding) + (f", from {finding.source_line}" if finding.source_line else "")


def _form(text: str, finding: Finding) -> str:
    """What a sentence says apart from its node's name, operator and figures."""
    text = _without_operator(text, finding).replace(f"'{finding.node}'", "")
    return re.sub(r"'[^']*'|(?<![a-z])\d[\d.,x]*", "", text)


def _without_operator(text: str, finding: Finding) -> str:
    if not finding.op_type:
        return text
    return re.sub(rf"\b{re.escape(finding.op_type)}\b", _OPERATOR, text, count=1)


def _merged(group: Sequence[Finding], text: str) -> str:
    """The first finding's sentence, with the operators of all."""
    operators = listed(sorted(_distinct(each.op_type for each in group)), conjunction="or")
    before, found, after = _without_operator(text, group[0]).partition(_OPERATOR)
    return sentence(before + operators + after if found and _OPERATOR not in text else text)


def _reasons(findings: Sequence[Finding]) -> list[str]:
    forms = list(_grouped(findings, lambda each: _form(each.message, each)).values())
    reasons = [_merged(group, group[0].message) for group in forms[:_FEW]]
    return reasons + ([f"(--verbose shows {len(forms) - _FEW} more.)"] if len(forms) > _FEW else [])


def _lifted(findings: Sequence[Finding]) -> str:
    by_release = _grouped(findings, lambda each: each.lifted_in)
    releases = sorted(filter(None, by_release), key=parse_version)
    if not releases:
        return ""
    if len(by_release) == 1:
        return f"Lifted in {releases[0]}."
    operators = {
        release: sorted(_distinct(f.op_type for f in group)) for release, group in by_release.items()
    }
    names = [name for each in operators.values() for name in each]
    if all(operators.values()) and len(names) == len(set(names)):
        return f"Lifted in {listed([f'{each} ({listed(operators[each], _FEW)})' for each in releases])}."
    return f"Lifted {'in part ' if None in by_release else ''}by {releases[-1]}."


def _way_forward(cause: Cause, verbose: bool) -> list[str]:
    first = cause.first
    remedies = _distinct(each.remedy for each in cause.findings)
    advice = _distinct(each.advice for each in cause.findings)[: None if verbose else _FEW]
    if first.status == "repaired":
        return [f"Done: {remedies[0]}", *remedies[1:]] if remedies else []
    if first.blocks and first.status == "open" and remedies:
        return [f"Fix: {remedies[0]}"]
    refusal = f"Not repaired: {_merged(cause.findings, first.refusal)}" if first.refusal else ""
    lacks_repair = first.blocks and not first.remedy and first.status == "open"
    return [refusal or ("There is no repair." if lacks_repair else ""), *advice]


def _grouped(findings: Iterable[Finding], key: Callable[[Finding], K]) -> dict[K, list[Finding]]:
    groups: dict[K, list[Finding]] = {}
    for each in findings:
        groups.setdefault(key(each), []).append(each)
    return groups


def _distinct(texts: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(filter(None, texts)))
