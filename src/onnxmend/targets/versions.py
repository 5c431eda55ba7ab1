"""Dotted version numbers."""

from __future__ import annotations

import re
from functools import cache

Version = tuple[int, ...]

DOTTED = r"[0-9]{1,6}(?:\.[0-9]{1,6})*"


@cache
def parse_version(text: str) -> Version:
    """The numbers that `text` starts with: (8, 2, 1) for `8.2.1-1+cuda10.2`. Empty if there are none."""
    numbers = re.match(DOTTED, text.strip())
    return tuple(map(int, numbers[0].split("."))) if numbers else ()


def format_version(version: Version) -> str:
    return ".".join(map(str, version))


def release_of(version: str) -> str:
    """The release that a full version belongs to: `8.2` for `8.2.1.9`."""
    return format_version(parse_version(version)[:2])


def padded(version: Version) -> Version:
    """Exactly three numbers, so that 35.1 equals 35.1.0."""
    return (*version, 0, 0, 0)[:3]
