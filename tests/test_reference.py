from tools import reference


def test_the_generated_pages_are_up_to_date():
    assert not reference.stale_pages(), "run `make docs`"


def test_drift_is_noticed_and_mended(tmp_path):
    reference.write(tmp_path)
    assert not reference.stale_pages(tmp_path)
    (tmp_path / "operators.md").write_text("edited")
    (tmp_path / "rules" / "gone.md").write_text("a rule that was removed")
    (tmp_path / "rules" / "misread-opset.md").unlink()
    assert reference.stale_pages(tmp_path) == ["operators.md", "rules/gone.md", "rules/misread-opset.md"]
    reference.write(tmp_path)
    assert not reference.stale_pages(tmp_path)
