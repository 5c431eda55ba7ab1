"""Reports as one HTML page, with no script and nothing to fetch."""

from onnxmend.reports.html.document import html_page

__all__ = ["html_page"]
