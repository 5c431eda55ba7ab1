"""`onnxmend check`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from onnxmend.cli import options
from onnxmend.cli.exits import BAD_INPUT, status_of
from onnxmend.cli.jetson import jetson_options, repeated_jetson
from onnxmend.cli.terminal import complain, print_json, printed_page, progress_line
from onnxmend.errors import InputError
from onnxmend.reports.check import show_check, show_matrix
from onnxmend.reports.documents import Document, check_document, combined_document, error_document
from onnxmend.targets import resolve_target

if TYPE_CHECKING:
    from onnxmend.pipeline.results import CheckReport

_ALL = "all"


@click.command("check", cls=options.Command)
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@options.target
@options.shapes
@options.batch
@options.samples
@options.plugins
@jetson_options
@options.no_builder
@options.time_limit
@options.as_json
@options.verbose
def command(models: tuple[str, ...], as_json: bool, verbose: bool, **keywords: Any) -> int:
    """List every reason why the target would reject or misread a model.

    With --target all, predict for every release at once.
    """
    is_matrix = (keywords["target"] or "").strip().lower() == _ALL
    target = _ALL if is_matrix else resolve_target(keywords["target"]).name
    if is_matrix and keywords["jetson"]:
        raise InputError("--for needs one target, such as --target jetson-nano.")
    if is_matrix:
        keywords |= {"target": None}
    flags = options.repeated(keywords) + repeated_jetson(keywords["jetson"])
    documents: list[Document] = []
    statuses = []
    with printed_page() as page:
        for model in models:
            try:
                reports = _check(model, is_matrix, options.given(**keywords))
            except InputError as error:
                if len(models) == 1:
                    raise
                complain(f"{model}: {error}")
                documents.append(error_document(str(error)) | {"model": model})
                statuses.append(BAD_INPUT)
                continue
            documents += map(check_document, reports)
            statuses += [status_of(each.ok) for each in reports]
            page.gap()
            if not as_json and is_matrix:
                show_matrix(page, reports, flags, verbose)
            elif not as_json:
                show_check(page, reports[0], flags, verbose)
    if as_json:
        print_json(documents[0] if len(documents) == 1 else combined_document(target, documents))
    return max(statuses)


def _check(model: str, is_matrix: bool, keywords: dict[str, Any]) -> tuple[CheckReport, ...]:
    with progress_line() as progress:
        from onnxmend import check, check_releases

        if not is_matrix:
            return (check(model, progress=progress, **keywords),)
        analysis = {name: value for name, value in keywords.items() if name not in ("builder", "time_limit")}
        return check_releases(model, progress=progress, **analysis)
