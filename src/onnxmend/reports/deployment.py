"""What the user types next: shell commands, and the Python that reads padded outputs."""

from __future__ import annotations

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from onnxmend.model.profile import Profile, format_shapes
from onnxmend.reports.page import Page
from onnxmend.reports.wording import listed
from onnxmend.targets import Target

if TYPE_CHECKING:
    from onnxmend.model.bindings import Binding

_TRTEXEC_IN_JETPACK = "/usr/src/tensorrt/bin/trtexec"
# Before memory pools the default is 16 MiB, too little for many layers. After them it is all memory.
_WORKSPACE_MIB = 1024
_ENDS = ("min", "opt", "max")


def shell_line(words: Iterable[str]) -> str:
    return " ".join(map(_shell_word, words))


def _shell_word(word: str) -> str:
    if word.isprintable():
        return shlex.quote(word)
    # The only quoting in which a control character can be both shown and typed.
    escaped = (chr(b) if 32 <= b < 127 and chr(b) not in "\\'" else f"\\x{b:02x}" for b in os.fsencode(word))
    return f"$'{''.join(escaped)}'"


def as_argument(path: str) -> str:
    return os.curdir + os.sep + path if path.startswith("-") else path


def build_command(
    model: str, target: Target, profile: Profile, inputs: Sequence[Binding], has_qdq: bool = False
) -> list[str]:
    """The words that build `model`, whose `inputs` these are, on the target."""
    engine = str(Path(model).with_suffix(".engine"))
    engine += ".engine" if Path(engine) == Path(model) else ""
    # trtexec refuses shapes for a model that has no open axis.
    ranges = {each.name: profile[each.name] for each in inputs if each.is_dynamic and each.name in profile}
    ends = {
        end: format_shapes({n: getattr(span, end) for n, span in ranges.items()}) for end in _ENDS if ranges
    }
    if target.is_rtx:
        flags = [f"--{end}-shapes={shapes}" for end, shapes in ends.items()]
        return ["onnxmend", "build", as_argument(model), "-o", as_argument(engine), "--target", "rtx", *flags]
    words = [
        _TRTEXEC_IN_JETPACK if target.jetpack else "trtexec",
        f"--onnx={model}",
        f"--saveEngine={engine}",
    ]
    if target.has("trtexec-explicit-batch"):
        words.append("--explicitBatch")
    if not target.has("trtexec-mem-pool-size"):
        words.append(f"--workspace={_WORKSPACE_MIB}")
    if has_qdq and target.has("trtexec-precision-flags"):
        words.append("--int8")
    if target.has("trtexec-shapes"):
        words += [f"--{end}Shapes={shapes}" for end, shapes in ends.items()]
    return words


def show_build_command(
    page: Page, model: str, target: Target, profile: Profile, inputs: Sequence[Binding], has_qdq: bool
) -> None:
    page.heading("Next, build the engine:" if target.is_rtx else "Next, on the machine that will run it:")
    page.code([shell_line(build_command(model, target, profile, inputs, has_qdq))])
    if unranged := [repr(each.name) for each in inputs if each.is_dynamic and each.name not in profile]:
        flags = (
            "--min-shapes and --max-shapes" if target.is_rtx else "--minShapes, --optShapes and --maxShapes"
        )
        page.say(f"Add {flags} for {listed(unranged)}.", indent=2)
    if target.declared_plugins and not target.is_rtx:
        page.say(f"Add --plugins=LIBRARY for {listed(sorted(target.declared_plugins))}.", indent=2)


def trimming_code(padded: Mapping[str, Mapping[str, str]], overflow: str | None) -> list[str]:
    """Lines for any Python 3, given `out`, a dict of NumPy arrays by output name."""
    lines = []
    if overflow is not None:
        lines.append(f"if out[{overflow!a}].any(): raise RuntimeError('a bound was passed: raise --bound')")
    for name, axes in padded.items():
        ends = {int(axis): f":out[{count!a}].item()" for axis, count in axes.items()}
        index = ", ".join(ends.get(axis, ":") for axis in range(max(ends) + 1))
        lines.append(f"out[{name!a}] = out[{name!a}][{index}]")
    return lines
