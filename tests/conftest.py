"""Options and fixtures that every Python test may use."""

import socket
from pathlib import Path

import pytest
from server import ROOT
from tiny_llama import write_tiny_llama

REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SEEING_MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--device", choices=["cpu", "cuda"], default="cpu", help="where the server runs its model"
    )
    parser.addoption(
        "--train", action="store_true", help="run the tests that train a model on the CPU too"
    )
    parser.addoption("--large", action="store_true", help="run the tests that need 15 GB of RAM")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "xdist_group(name): tests that share a server")


@pytest.fixture(scope="session")
def device(request: pytest.FixtureRequest) -> str:
    return str(request.config.getoption("--device"))


@pytest.fixture(scope="session")
def cpu_only(device: str) -> None:
    if device != "cpu":
        pytest.skip("this does not depend on the device, and runs with --device cpu")


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A random Llama with a ChatML template and one token a byte. Copy it before changing it."""
    return write_tiny_llama(tmp_path_factory.mktemp("models") / "tiny")


def trained_model(name: str, *more_files: str) -> Path:
    """Its folder in the hub cache, downloaded on first use."""
    import httpx
    from huggingface_hub import constants, snapshot_download
    from huggingface_hub.errors import LocalEntryNotFoundError

    files = ["*config.json", "tokenizer.json", "special_tokens_map.json", "model.safetensors"]
    try:
        return Path(snapshot_download(name, allow_patterns=[*files, *more_files]))
    except LocalEntryNotFoundError as error:
        unreachable = (httpx.ConnectError, httpx.ConnectTimeout, socket.gaierror)
        if constants.HF_HUB_OFFLINE or isinstance(error.__cause__, unreachable):
            pytest.skip(f"{name} is not in the hub cache, and the hub cannot be reached")
        raise


@pytest.fixture(scope="session")
def real_model() -> Path:
    return trained_model(REAL_MODEL)


@pytest.fixture(scope="session")
def real_seeing_model() -> Path:
    return trained_model(SEEING_MODEL, "chat_template.json")


@pytest.fixture(scope="session")
def shared_checkpoints() -> Path:
    """Published configs and chat templates, a folder for each model, kept beside the repository."""
    folder = ROOT.parent / "shared" / "checkpoints"
    if not folder.is_dir():
        pytest.skip(f"{folder} is absent")
    return folder
