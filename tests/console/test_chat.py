"""The chat, before a model that says what each test tells it to."""

import re

from pictures import file_of, picture
from playwright.sync_api import expect
from scripted_model import think

from ..frontend.stage import accepted, failure, finished, parts, wait_for
from .console import HOST_NAME, PHONE, ask, button, replies, section, send, tab_to

KEY = "sk-console-31f7"


def test_a_conversation_keeps_its_history_until_a_new_chat(scripted, visit):
    scripted.say(think("Seven, I *think*.") + "It is 7.", "Yes.", "Hello.")
    page = visit(scripted.stage)
    reply = ask(page, "What is 3 + 4?")
    expect(reply.locator(".content")).to_have_text("It is 7.")
    expect(reply).to_contain_text(re.compile(r"first\stoken\s[\d.]+\sm?s · \d+\stokens"))
    expect(reply.get_by_text("Seven")).to_be_hidden()
    reply.get_by_text("Thought for").click()
    expect(reply.get_by_text("Seven, I think.")).to_be_visible()

    page.reload()
    expect(replies(page)).to_contain_text("It is 7.")
    ask(page, "Sure?")
    assert re.search(r"3 \+ 4.*Seven.*It is 7.*Sure\?", scripted.prompts[1], re.DOTALL)

    button(page, "New chat").click()
    expect(replies(page)).to_have_count(0)
    ask(page, "Hi")
    assert "3 + 4" not in scripted.prompts[2]


def test_settings_reach_the_model(scripted, visit):
    scripted.say("A long reply.")
    page = visit(scripted.stage)
    button(page, "Settings").click()
    page.get_by_label("System prompt").fill("Be brief.")
    page.get_by_label("Temperature").fill("0.25")
    page.get_by_label("Max tokens").fill("6")
    page.get_by_label("Thinking").select_option("Off")
    reply = ask(page, "Hi")
    expect(reply.locator(".content")).to_have_text("A long")
    expect(reply).to_contain_text("Cut off at the token limit")
    assert scripted.submits[0].sampling.temperature == 0.25
    assert re.search(r"system\nBe brief\..*</think>\s*$", scripted.prompts[0], re.DOTALL)


def test_a_reply_streams_and_stop_cancels_it_and_retry_replaces_it(stage, visit):
    page = visit(stage)
    reply = send(page, "Count")
    first = stage.next_generate()
    stage.emit(first, accepted(), parts("One, **two"))
    expect(reply).to_contain_text("One, **two")
    stage.emit(first, parts("**, three"))
    expect(reply.locator("strong")).to_have_text("two")
    button(page, "Stop").click()
    assert stage.next_cancel() == first.request_id
    expect(reply).to_contain_text(re.compile("One, two, three.*Stopped"))

    button(page, "Retry").click()
    second = stage.next_generate()
    assert second.conversation == first.conversation
    stage.emit(second, accepted(), parts("Uno"), finished())
    expect(replies(page).locator(".content")).to_have_text(["Uno"])


def test_the_speed_counts_from_the_first_token(stage, visit):
    page = visit(stage)
    page.evaluate("() => { window.now = 0; performance.now = () => window.now; }")
    reply = send(page, "Go")
    generate = stage.next_generate()
    page.evaluate("window.now = 250")
    stage.emit(generate, accepted(), parts("a"))
    expect(reply).to_contain_text("first token 250 ms")
    page.evaluate("window.now = 2250")
    stage.emit(generate, parts("b"), finished(101))
    expect(reply.locator(".figures")).to_have_text("50 tok/s · first token 250 ms · 101 tokens")


def test_errors_are_shown_and_a_refused_message_is_not_sent_again(stage, visit):
    page = visit(stage)
    reply = send(page, "Far too long")
    stage.emit(stage.next_generate(), failure("CONTEXT_LENGTH", "the prompt does not fit"))
    expect(reply).to_contain_text("The prompt does not fit")

    reply = send(page, "Short")
    generate = stage.next_generate()
    assert "Far too long" not in str(generate)
    stage.emit(generate, accepted(), parts("Half a"))
    expect(reply).to_contain_text("Half a")
    stage.frontend.kill()
    expect(reply).to_contain_text(re.compile("Half a.*connection was lost"))
    expect(page.get_by_role("banner")).to_contain_text("Offline")


def test_the_key_is_asked_for_and_kept_for_the_tab(make_stage, visit):
    # Under a host name and without TLS, as on a LAN.
    stage = make_stage(api_keys=[KEY])
    page = visit(stage, HOST_NAME)
    dialog = page.get_by_role("dialog", name="This server needs an API key")
    dialog.get_by_label("Key").fill("wrong")
    page.keyboard.press("Enter")
    expect(dialog).to_contain_text("does not accept that key")
    page.keyboard.type(KEY)
    page.keyboard.press("Enter")
    expect(dialog).to_be_hidden()
    expect(page.get_by_text("curl")).to_contain_text("Bearer $SLUICE_API_KEY")

    page.reload()
    reply = send(page, "Hi")
    stage.emit(stage.next_generate(), accepted(), parts("Welcome"), finished())
    expect(reply).to_contain_text("Welcome")
    expect(section(page, "Recent requests")).to_contain_text("200")
    button(reply, "Copy the reply").click()
    page.get_by_role("textbox", name="Message").press("Control+V")
    expect(page.get_by_role("textbox", name="Message")).to_have_value("Welcome")
    assert KEY not in str(page.context.storage_state()) + page.url

    button(page, "API key").click()
    button(page, "Forget the key").click()
    expect(button(page, "Forget the key")).to_be_hidden()
    expect(dialog).to_be_visible()
    assert KEY not in page.evaluate("JSON.stringify(sessionStorage)")


def test_under_a_host_name_with_no_key_the_page_names_the_flag(stage, visit):
    expect(visit(stage, HOST_NAME).get_by_role("alert")).to_contain_text("--cors-origins")


def test_the_page_works_under_a_proxys_prefix(scripted, visit):
    scripted.say("Through.")
    page = visit(scripted.stage)
    root = page.url

    def proxy(route):
        if (url := route.request.url).startswith(f"{root}llm/"):
            route.continue_(url=url.replace("llm/", "", 1))
        else:
            route.abort()

    page.route(f"{root}**", proxy)
    page.goto(f"{root}llm/")
    expect(ask(page, "Hi")).to_contain_text("Through.")
    expect(section(page, "Recent requests")).to_contain_text("200")
    page.unroute_all(behavior="ignoreErrors")


def test_the_keyboard_alone_sends_stops_retries_and_copies(stage, visit):
    page = visit(stage, permissions=["clipboard-read", "clipboard-write"])
    expect(button(page, "Send")).to_be_enabled()
    page.keyboard.type("one")
    page.keyboard.press("Shift+Enter")
    page.keyboard.type("two\n")
    generate = stage.next_generate()
    assert r"one\ntwo" in str(generate)
    page.keyboard.press("Escape")
    assert stage.next_cancel() == generate.request_id

    tab_to(page, button(page, "Retry"), "Shift+Tab")
    page.keyboard.press("Enter")
    stage.emit(stage.next_generate(), accepted(), parts("```sh\nls <a>\n  -l\n```"), finished())
    expect(page.get_by_role("status").filter(has_text="ls <a>")).to_be_attached()
    tab_to(page, button(page, "Copy the code"), "Shift+Tab")
    page.keyboard.press("Enter")
    wait_for(lambda: page.evaluate("navigator.clipboard.readText()") == "ls <a>\n  -l")


def test_a_phone_shows_one_view_and_never_scrolls_sideways(scripted, visit):
    scripted.say(f"{'w' * 90}\n\n```\n{'x' * 90}\n```\n\n{'|wide' * 12}\n{'|-' * 12}")
    page = visit(scripted.stage, **PHONE)
    overflow = """() => [document.documentElement, ...document.querySelectorAll(
        '#scroller, #dashboard')].some(node => node.scrollWidth > node.clientWidth)"""
    expect(ask(page, "Hi").get_by_role("table")).to_be_visible()
    expect(section(page, "Workers")).to_be_hidden()
    assert not page.evaluate(overflow)
    button(page, "Server").tap()
    expect(section(page, "Recent requests")).to_contain_text("200")
    expect(section(page, "Chat")).to_be_hidden()
    assert not page.evaluate(overflow)


def test_the_theme_follows_the_system_until_it_is_switched(stage, visit):
    page = visit(stage, color_scheme="dark")
    expect(page.locator("body")).to_have_css("background-color", "rgb(18, 22, 24)")
    button(page, "Dark theme").click()
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")


def test_a_pasted_or_dropped_image_goes_with_its_message(stage, visit):
    files = [file_of(picture(40, 30, seed)) for seed in range(3)]
    page = visit(stage)
    give = """(node, [kind, bytes]) => {
        const data = new DataTransfer();
        data.items.add(new File([new Uint8Array(bytes)], "a.png", { type: "image/png" }));
        const options = { clipboardData: data, dataTransfer: data, bubbles: true };
        node.dispatchEvent(new (kind === "paste" ? ClipboardEvent : DragEvent)(kind, options));
    }"""
    waiting = page.get_by_role("list", name="Images to send").get_by_role("img")
    for count, (kind, file) in enumerate(zip(["paste", "drop", "drop"], files, strict=True), 1):
        page.get_by_role("textbox", name="Message").evaluate(give, [kind, list(file)])
        expect(waiting).to_have_count(count)
    button(page, "Remove image 2").click()
    for words in ["What is it?", "Sure?"]:
        reply = send(page, words)
        generate = stage.next_generate()
        images = generate.conversation.messages[0].images
        assert [image.file for image in images] == [files[0], files[2]]
        stage.emit(generate, accepted(), parts("Squares."), finished())
        expect(reply).to_have_attribute("aria-busy", "false")
        expect(waiting).to_have_count(0)
        page.reload()
    assert not generate.conversation.messages[2].images
    shown = page.get_by_role("article", name="You").get_by_role("img")
    expect(shown.last).to_have_js_property("naturalWidth", 40)
