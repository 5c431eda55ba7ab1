"""`onnxmend targets`."""

from __future__ import annotations

import click

from onnxmend.cli import options
from onnxmend.cli.terminal import print_json, printed_page
from onnxmend.reports.documents import targets_document
from onnxmend.reports.targets import show_targets
from onnxmend.targets import resolve_target


@click.command("targets")
@options.as_json
def command(as_json: bool) -> None:
    """List the known releases, JetPack versions and boards."""
    if as_json:
        print_json(targets_document(resolve_target()))
    else:
        with printed_page() as page:
            show_targets(page, resolve_target())
