"""Start `sluice serve` on a free port, wait until it is healthy, and stop it again."""

import json
import os
import re
import signal
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Mapping
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("SLUICE_BUILD", ROOT / "build")).resolve()
SLUICE = BUILD / "bin" / "sluice"


class Server:
    """Starts at once. `with Server(...)` also waits until it is healthy, and stops it."""

    def __init__(
        self,
        model: str | Path | None,  # None if the flags name it.
        *flags: str | int | float,
        executable: Path = SLUICE,
        env: Mapping[str, str] | None = None,
    ) -> None:
        self._log = tempfile.NamedTemporaryFile("ab")  # noqa: SIM115
        self.started = time.monotonic()
        named = [] if model is None else ["--model", str(model)]
        self.process = subprocess.Popen(
            [executable, "serve", *named, "--port", "0", *map(str, flags)],
            stdout=self._log,
            stderr=self._log,
            env={**os.environ, **(env or {})},
            start_new_session=True,
        )

    def __enter__(self) -> "Server":
        try:
            self.wait_until_healthy()
        except BaseException:
            self.stop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    @property
    def log(self) -> str:
        return Path(self._log.name).read_text(errors="replace")

    @property
    def port(self) -> int:
        while not (found := re.search(r"Listening on http://\S+:(\d+)\s", self.log)):
            self._check_alive()
            time.sleep(0.01)
        return int(found[1])

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def request(self, path: str, body: Any = None, timeout: float = 600) -> tuple[int, Any]:
        """GET, or POST if there is a body. Returns the status and the JSON reply."""
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(
            self.url + path, data, {"Content-Type": "application/json"}
        )
        try:
            with urllib.request.urlopen(request, timeout=timeout) as response:
                return response.status, json.load(response)
        except urllib.error.HTTPError as error:
            return error.code, json.load(error)

    def wait_until_healthy(self, timeout: float = 600) -> Any:
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            self._check_alive()
            try:
                status, health = self.request("/health", timeout=5)
                if status == 200:
                    return health
            except OSError:
                pass
            time.sleep(0.02)
        raise TimeoutError(f"the server is not healthy after {timeout} s:\n{self.log}")

    def stop(self) -> int:
        self.process.send_signal(signal.SIGINT)
        try:
            return self.process.wait(60)
        except subprocess.TimeoutExpired:
            self.process.kill()
            raise

    def _check_alive(self) -> None:
        if self.process.poll() is not None:
            raise RuntimeError(f"the server ended with {self.process.returncode}:\n{self.log}")
