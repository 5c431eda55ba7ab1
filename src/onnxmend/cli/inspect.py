"""`onnxmend inspect`."""

from __future__ import annotations

from typing import Any

import click

from onnxmend.cli import options
from onnxmend.cli.exits import READY
from onnxmend.cli.terminal import print_json, printed_page, progress_line
from onnxmend.reports.documents import inspect_document
from onnxmend.reports.inspect import show_inspect


@click.command("inspect", cls=options.Command)
@click.argument("model")
@options.shapes
@options.as_json
@options.verbose
def command(model: str, as_json: bool, verbose: bool, **keywords: Any) -> int:
    """Show a model's bindings, opsets, operators and metadata."""
    with progress_line():
        from onnxmend import inspect

        report = inspect(model, **options.given(**keywords))
    if as_json:
        print_json(inspect_document(report))
    else:
        with printed_page() as page:
            show_inspect(page, report, verbose)
    return READY
