import signal

import pytest


@pytest.fixture(autouse=True)
def rules_raise(monkeypatch):
    """A bug in a rule fails the test, where a user would get a refusal."""
    monkeypatch.setenv("ONNXMEND_DEBUG", "1")


@pytest.fixture(autouse=True, scope="session")
def interruptible():
    """A shell starts background jobs with Ctrl-C ignored, and their children would inherit that."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
