"""`onnxmend check`."""

from __future__ import annotations

from typing import Any

import click

from onnxmend.cli import options
from onnxmend.cli.exits import status_of
from onnxmend.cli.terminal import print_json, progress_line
from onnxmend.reports.documents import check_document


@click.command("check", cls=options.Command)
@click.argument("models", metavar="MODEL...", nargs=-1, required=True)
@options.target
@options.shapes
@options.samples
@options.plugins
@options.no_builder
@options.time_limit
@options.as_json
@options.verbose
def command(models: tuple[str, ...], as_json: bool, verbose: bool, **keywords: Any) -> int:
    """List every reason why the target would reject or misread a model."""
    from onnxmend import check

    with progress_line() as progress:
        report = check(models[0], progress=progress, **options.given(**keywords))
    print_json(check_document(report))
    return status_of(report.ok)
