"""Fixtures for the tests of GGUF."""

import os

import pytest
from mock_hub import MockHub


@pytest.fixture
def report(request):
    return lambda figures: request.node.user_properties.append(("figures", str(figures)))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """With no files yet, and an empty cache."""
    for name in list(os.environ):
        if name.upper().startswith(("HF_", "HUGGING")):
            monkeypatch.delenv(name)
    hub = MockHub({})
    monkeypatch.setenv("no_proxy", "127.0.0.1,localhost")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("HF_ENDPOINT", hub.url)
    yield hub
    hub.close()
