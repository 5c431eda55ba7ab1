"""The pages, and the signatures that lead to them from a log. docs/explain.md describes the files.

A rule's signatures are in a TOML file beside its module, and its page is read from the module's
source, so that neither needs the module to be imported. A cause that no rule can find in a model has
one file in `causes/`, which holds its page too.
"""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from onnxmend.targets.catalog import Table, read_table

RULES = Path(__file__).parents[1] / "rules"
CAUSES = Path(__file__).with_name("causes")

Weight = Literal["error", "vague", "warning"]


@dataclass(frozen=True, kw_only=True)
class Signature:
    rule: str
    phrases: Sequence[str] = ()
    """Any one of them."""
    example: str
    message: str
    advice: str = ""
    weight: Weight = "error"
    """A vague message counts only where nothing says more. A warning does not stop a build."""
    operators: Sequence[str] = ()
    """For a bare assertion that several importers share: the parser must name one of these."""
    pattern: str = ""
    """A regular expression that must match around the phrase."""
    when: Sequence[str] = ()
    """Phrases of which one must stand somewhere in the log."""
    batch_varies: bool | None = None
    """Whether the log's shape flags must give the batch a range."""
    capture: str = ""
    """A regular expression for `detail`. Its group `node` names the node or tensor."""
    detail: str = ""
    """Said after `message`, with the captured groups filled in."""
    target: str = ""
    """The only target that prints this."""
    missing: Sequence[str] = ()
    """In place of phrases: operators, or domains, that the parser said it does not have."""

    @property
    def conditions(self) -> int:
        return sum(map(bool, (self.operators, self.pattern, self.when, self.batch_varies is not None)))


@dataclass(frozen=True)
class Page:
    name: str
    text: str
    """Markdown, whose first paragraph is the summary."""
    remedy: str = ""
    """What `fix` does about it."""
    advice: str = ""
    is_rule: bool = True
    is_symptom: bool = False
    """Whether the message only shows where a fault of the model surfaced."""
    is_about_bindings: bool = False

    @property
    def summary(self) -> str:
        return " ".join(self.text.partition("\n\n")[0].split())

    @property
    def markdown(self) -> str:
        """The text, and the messages that lead to it."""
        own = [each for each in signatures() if each.rule == self.name]
        items = [f"- `{phrase}`" for each in own for phrase in each.phrases]
        items += ["- `Plugin not found`, or `No importer registered`"] * any(each.missing for each in own)
        return "\n\n".join([self.text, "## In the log", "\n".join(dict.fromkeys(items))][: 3 if items else 1])

    def way_forward(self, advice: str = "", is_repairable: bool = True) -> str:
        """`advice` stands in for the page's own, which is more general."""
        by_hand = advice or self.advice
        if not (self.is_rule and self.remedy and is_repairable):
            return by_hand or "`onnxmend check` lists the nodes at fault."
        repair = f"`onnxmend fix` has a repair. {self.remedy}"
        return f"{repair} If it declines: {by_hand}" if by_hand else repair


def page_names() -> list[str]:
    files = (*RULES.glob("[!_]*.py"), *CAUSES.glob("*.toml"))
    return sorted(map(_name, files))


@cache
def page(name: str) -> Page:
    module = RULES / f"{name.replace('-', '_')}.py"
    if module.exists():
        return _rule_page(name, ast.parse(module.read_bytes()))
    fields = {key: value for key, value in _tables()[name].items() if key not in ("signature", "page")}
    return Page(name, _tables()[name]["page"].strip(), is_rule=False, **fields)


@cache
def signatures() -> tuple[Signature, ...]:
    return tuple(
        Signature(rule=name, **fields)
        for name, table in _tables().items()
        for fields in table.get("signature", ())
    )


@cache
def asides() -> Mapping[str, Sequence[str]]:
    """The phrases of the messages that are `harmless`, that are an `echo`, or that `follow` from another."""
    return read_table(Path(__file__).with_name("asides.toml"))


@cache
def _tables() -> Mapping[str, Table]:
    return {_name(file): read_table(file) for each in (RULES, CAUSES) for file in sorted(each.glob("*.toml"))}


def _name(file: Path) -> str:
    return file.stem.replace("_", "-")


def _rule_page(name: str, module: ast.Module) -> Page:
    values = {
        ast.unparse(each.targets[0] if isinstance(each, ast.Assign) else each.target): each.value
        for each in module.body
        if isinstance(each, ast.Assign | ast.AnnAssign)
    }
    rule = values["RULE"]
    keywords = {each.arg: each.value for each in rule.keywords} if isinstance(rule, ast.Call) else {}

    def text(keyword: str) -> str:
        value = keywords.get(keyword)
        value = values.get(value.id) if isinstance(value, ast.Name) else value
        return str(value.value) if isinstance(value, ast.Constant) else ""

    docstring, remedy = ast.get_docstring(module) or "", text("remedy")
    # A remedy that is imported or computed cannot be read here, so the page's own account stands in.
    if "remedy" in keywords and not remedy:
        remedy = (
            " ".join(docstring.partition("## The repair")[2].split()).partition(". ")[0].rstrip(".") + "."
        )
    return Page(name, docstring, remedy, text("advice"))
