"""The pages of `check`: for one release, and for all."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

from onnxmend.reports.causes import Cause, causes_of, show_causes
from onnxmend.reports.deployment import as_argument, shell_line, show_build_command
from onnxmend.reports.page import Page
from onnxmend.reports.sections import NO_ENGINE_RUN, evidence_sentence, show_target_origin
from onnxmend.reports.wording import counted, listed

if TYPE_CHECKING:
    from onnxmend.pipeline.results import CheckReport


def show_check(page: Page, report: CheckReport, flags: Sequence[str] = (), verbose: bool = False) -> None:
    """`flags` are those of the command line that `fix` should be given too."""
    title = report.target.title
    blocking = [each for each in causes_of(report.findings) if each.first.blocks]
    if blocking:
        hopeless = sum(not each.first.remedy for each in blocking)
        causes = counted(len(blocking), "cause") + (f", {hopeless} with no repair" if hopeless else "")
        page.verdict("BLOCKED", "bad", f"{report.source} on {title}: {causes}.", report.source)
    else:
        claim = "builds" if report.build.settles_it else "is predicted to build"
        doubts = sum(each.first.severity == "unknown" for each in causes_of(report.findings))
        caveat = f", with {counted(doubts, 'doubt')}" if doubts else ""
        page.verdict("READY", "good", f"{report.source} {claim} on {title}{caveat}.", report.source)
    show_target_origin(page, report.target)
    show_causes(page, report.findings, verbose)
    page.gap()
    page.say(evidence_sentence(report.build, report.target))
    if not blocking:
        show_build_command(page, report.source, report.target, report.profile, report.inputs, report.has_qdq)
    else:
        page.heading("Next:" if all(each.first.remedy for each in blocking) else "Next, to try all the same:")
        page.code([shell_line(["onnxmend", "fix", as_argument(report.source), *flags])])


def show_matrix(
    page: Page, reports: Sequence[CheckReport], flags: Sequence[str] = (), verbose: bool = False
) -> None:
    """One row for each run of neighbouring releases that have the same findings."""
    source, ready = reports[0].source, sum(each.ok for each in reports)
    summary = f"{source} is predicted to build on {ready} of {len(reports)} releases."
    if ready == len(reports):
        page.verdict("READY", "good", summary, source)
    else:
        page.verdict("BLOCKED", "bad", summary, source)
    spans = [list(span) for _, span in itertools.groupby(reports, _identity)]
    page.gap()
    rows = [
        (_span(each), each[0].verdict, "; ".join(map(_brief, causes_of(each[0].findings)))) for each in spans
    ]
    page.table(rows, ("release", "verdict", "causes"), indent=0)
    for span in spans if verbose else ():
        if span[0].findings:
            page.heading(_span(span))
            show_causes(page, span[0].findings, verbose)
    page.gap()
    page.say(f"Each verdict is a prediction: no builder was asked. {NO_ENGINE_RUN}")
    if ready < len(reports):
        page.heading("Next, with your release:")
        page.code([shell_line(["onnxmend", "fix", as_argument(source), *flags, "--target", "RELEASE"])])


def _identity(report: CheckReport) -> object:
    return report.target.is_rtx, {(f.rule, f.severity, f.node, bool(f.remedy)) for f in report.findings}


def _span(reports: Sequence[CheckReport]) -> str:
    first, last = reports[0].target.name, reports[-1].target.name
    return first if first == last else f"{first} to {last}"


def _brief(cause: Cause) -> str:
    first = cause.first
    operators = sorted({each.op_type for each in cause.findings if each.op_type})
    details = [
        f"{len(cause.findings)}x" if len(cause.findings) > 1 else "",
        listed(operators, 3) if len(operators) > 1 or first.rule.endswith("operator") else "",
        first.severity if first.severity != "blocker" else "",
        "no repair" if first.blocks and not first.remedy else "",
    ]
    return first.rule + (f" ({', '.join(filter(None, details))})" if any(details) else "")
