import pytest


@pytest.fixture(autouse=True)
def rules_raise(monkeypatch):
    """A bug in a rule fails the test, where a user would get a refusal."""
    monkeypatch.setenv("ONNXMEND_DEBUG", "1")
