"""Our engine, through its driver program, and transformers' own as the oracle."""

import json
import subprocess
from collections.abc import Iterator
from typing import Any

import pytest
from server import BUILD


class Engine:
    """Keyword arguments are the variables that come from the request."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        self._process = process

    def render(
        self, template: str, trusted: dict[str, Any] | None = None, **variables: Any
    ) -> dict[str, Any]:
        assert self._process.stdin and self._process.stdout
        job = {"template": template, "trusted": trusted or {}, "from_request": variables}
        self._process.stdin.write(json.dumps(job, ensure_ascii=False).encode() + b"\n")
        self._process.stdin.flush()
        answer = self._process.stdout.readline()
        assert answer, f"the driver ended with status {self._process.wait()}"
        return dict(json.loads(answer))

    def check_against_transformers(
        self, template: str, trusted: dict[str, Any] | None = None, **variables: Any
    ) -> str | None:
        """Asserts that both write the same text, and returns it, or that both refuse."""
        from jinja2 import TemplateError
        from transformers.utils.chat_template_utils import _compile_jinja_template

        ours = self.render(template, trusted, **variables)
        try:
            expected = str(_compile_jinja_template(template).render((trusted or {}) | variables))
        except Exception as error:
            if type(error) is TemplateError:  # Only raise_exception() raises the base class.
                assert ours == {"raised": str(error)}
            else:
                assert "error" in ours, f"transformers raises {error!r}"
            return None
        assert ours.get("text", ours) == expected
        return expected


@pytest.fixture
def engine() -> Iterator[Engine]:
    driver = BUILD / "bin" / "jinja_driver"
    with subprocess.Popen([driver], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        yield Engine(process)
