from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import pytest

from .stage import Stage


@pytest.fixture
def make_stage() -> Iterator[Callable[..., Stage]]:
    """Starts a frontend with Stage's options, and makes it ready."""
    with ExitStack() as stack:

        def make(**options: Any) -> Stage:
            stage = stack.enter_context(Stage(**options))
            stage.become_ready()
            return stage

        yield make


@pytest.fixture
def stage(make_stage: Callable[..., Stage]) -> Stage:
    return make_stage()


@pytest.fixture
def background() -> Iterator[ThreadPoolExecutor]:
    """Runs a client that blocks, while the test plays the workers."""
    executor = ThreadPoolExecutor(1)
    yield executor
    executor.shutdown(wait=False)
