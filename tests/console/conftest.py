import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright

from ..frontend.conftest import agent_model, make_stage, scripted, stage  # noqa: F401
from ..frontend.stage import PATIENCE
from .console import HOST_NAME

# No name resolves but one, which stands for a machine on a LAN. This holds Chromium's own traffic
# back too, which a page's routes do not see.
RESOLVER_RULES = f"MAP {HOST_NAME} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
NOT_LOOPBACK = re.compile(rf"^(?!http://(127\.0\.0\.1|{re.escape(HOST_NAME)}):)")


# Not for the whole session: Playwright keeps an event loop running, which asyncio.run refuses.
@pytest.fixture(scope="module")
def browser() -> Iterator[Browser]:
    if not (chromium := shutil.which("chromium")):
        pytest.skip("there is no chromium: run tools/install_packages.sh browser")
    expect.set_options(timeout=2000 * PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=Path(chromium), args=[f"--host-resolver-rules={RESOLVER_RULES}"]
        )


@pytest.fixture
def visit(browser: Browser) -> Iterator[Callable[..., Page]]:
    """Opens a server's console. The test fails if the page throws, is stopped by its content
    policy, or asks anything of another server."""
    faults: list[str] = []

    def open_page(server: Any, host: str = "127.0.0.1", **options: Any) -> Page:
        root = f"http://{host}:{server.port}/"
        context = browser.new_context(**options)
        context.set_default_timeout(2000 * PATIENCE)
        context.route(NOT_LOOPBACK, lambda route: route.abort())
        context.on("request", lambda sent: sent.url.startswith(root) or faults.append(sent.url))
        context.on("weberror", lambda error: faults.append(str(error.error)))
        context.expose_function("reportViolation", lambda directive: faults.append(directive))
        context.add_init_script(
            "addEventListener('securitypolicyviolation', e => reportViolation(e.violatedDirective))"
        )
        page = context.new_page()
        page.goto(root)
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert not faults
