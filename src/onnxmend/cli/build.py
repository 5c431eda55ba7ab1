"""`onnxmend build`."""

from __future__ import annotations

from typing import Any

import click

from onnxmend.cli import options
from onnxmend.cli.exits import status_of
from onnxmend.cli.terminal import print_json, printed_page, progress_line
from onnxmend.reports.build import show_build
from onnxmend.reports.documents import build_document


@click.command("build", cls=options.Command)
@click.argument("model")
@click.option(
    "-o", "--output", "engine", metavar="ENGINE", help="Where to save the engine. Default: nowhere."
)
@click.option(
    "--target", metavar="TARGET", help="The builder to use: rtx or a release. Default: any installed."
)
@options.shapes
@options.samples
@options.time_limit
@options.as_json
@options.verbose
def command(model: str, engine: str | None, as_json: bool, verbose: bool, **keywords: Any) -> int:
    """Build an engine with the installed TensorRT or TensorRT-RTX."""
    with progress_line() as progress:
        from onnxmend import build

        report = build(model, engine, progress=progress, **options.given(**keywords))
    if as_json:
        print_json(build_document(report))
    else:
        with printed_page() as page:
            show_build(page, report, options.repeated(keywords | {"target": None}), verbose)
    return status_of(report.ok)
