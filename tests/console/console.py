"""Use the console as a person does: by the roles and names that a screen reader finds."""

from playwright.sync_api import Locator, Page, expect

HOST_NAME = "box.test"
PHONE = {"viewport": {"width": 360, "height": 720}, "is_mobile": True, "has_touch": True}


def button(within: Page | Locator, name: str) -> Locator:
    return within.get_by_role("button", name=name, exact=True)


def section(page: Page, name: str) -> Locator:
    return page.get_by_role("region", name=name)


def replies(page: Page) -> Locator:
    return page.get_by_role("article", name="Reply")


def send(page: Page, text: str) -> Locator:
    """Returns the reply, which may still run."""
    index = replies(page).count()
    page.get_by_role("textbox", name="Message").fill(text)
    button(page, "Send").click()
    return replies(page).nth(index)


def ask(page: Page, text: str) -> Locator:
    """Returns the reply once it has ended."""
    reply = send(page, text)
    expect(reply).to_have_attribute("aria-busy", "false")
    return reply


def tab_to(page: Page, target: Locator, key: str = "Tab") -> None:
    for _ in range(40):
        if target.evaluate("node => node === document.activeElement"):
            return
        page.keyboard.press(key)
    raise AssertionError(f"the keyboard does not reach {target}")
