import re
from typing import get_args

import onnx
import pytest

from onnxmend.targets import Firmness, boards, catalog, jetpacks, operators, releases, stock_plugins
from onnxmend.targets.versions import parse_version

RELEASES = [release.name for release in releases()]
ENTRIES = [
    pytest.param(name, fields, id=f"{path.stem}:{name}")
    for path in sorted((catalog.DATA / "features").glob("*.toml"))
    for name, fields in catalog.read_table(path).items()
]


def assert_ascending(versions):
    parsed = list(map(parse_version, versions))
    assert parsed == sorted(set(parsed))


def assert_span(since, until):
    assert since in [*RELEASES, None]
    assert until is None or until in RELEASES[RELEASES.index(since) : -1]


@pytest.mark.parametrize(("name", "fields"), ENTRIES)
def test_every_feature_and_limit_is_well_formed(name, fields):
    assert name in catalog.capability_table()
    assert re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name)
    assert fields["says"].strip() and fields["source"].strip()
    assert fields["firmness"] in get_args(Firmness)
    if "value" in fields:
        later, by_board = fields.get("later", {}), fields.get("boards", {})
        assert set(later) <= set(RELEASES)
        assert set(by_board) <= {board.name for board in boards()}
        numbers = [fields["value"], fields.get("rtx", 0), *later.values(), *by_board.values()]
        assert {type(number) for number in numbers} == {int}
    else:
        assert isinstance(fields["rtx"], bool)
        assert_span(fields.get("since"), fields.get("until"))


def test_releases_are_ordered_and_sourced():
    assert_ascending(RELEASES)
    opsets = [release.max_opset for release in releases()]
    assert opsets == sorted(opsets)
    assert all(row.source and row.firmness in get_args(Firmness) for row in catalog.release_table().values())


def test_jetpacks_are_ordered_and_ship_known_releases():
    assert_ascending(jetpack.name for jetpack in jetpacks())
    assert_ascending(l4t for jetpack in jetpacks() for l4t in jetpack.l4t)
    assert {jetpack.release for jetpack in jetpacks()} <= set(RELEASES)


@pytest.mark.parametrize(("file", "rows"), [("operators.toml", operators), ("plugins.toml", stock_plugins)])
def test_grouped_names_are_listed_once(file, rows):
    table = catalog.read_table(catalog.DATA / file)
    names = [name for group in table["group"] for name in group["names"]]
    assert sorted(names) == [row.name for row in rows()]
    assert {*table.get("rtx_lacks", []), *table.get("rtx_has", [])} <= set(names)
    for row in rows():
        assert_span(row.since, row.until)


def test_operators_are_spelt_as_onnx_spells_them():
    withdrawn = {"ImageScaler", "ParametricSoftplus", "ScaledTanh", "SpatialBN"}
    if onnx.defs.onnx_opset_version() < releases()[-1].max_opset:
        pytest.skip("this onnx is older than the newest release")
    standard = {schema.name for schema in onnx.defs.get_all_schemas_with_history() if not schema.domain}
    assert {row.name for row in operators()} - standard <= withdrawn


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("[a]\n{fields}", "'a' is defined in both one.toml and two.toml"),
        ('[b]\n{fields}sinse = "8.2"', "two.toml, 'b': .*sinse"),
        ("[b", "two.toml: "),
    ],
)
def test_a_faulty_feature_file_is_named(tmp_path, second, message):
    fields = 'says = "x"\nrtx = true\nsource = "y"\nfirmness = "run"\n'
    (tmp_path / "one.toml").write_text(f"[a]\n{fields}")
    (tmp_path / "two.toml").write_text(second.format(fields=fields))
    with pytest.raises(ValueError, match=message):
        catalog.read_capabilities(tmp_path)
