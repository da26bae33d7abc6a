"""`sluice shell`, on a terminal and in a pipe."""

import os
import pty
import re
import select
import socket
import stat
import subprocess
import threading
from contextlib import ExitStack
from pathlib import Path

import pytest
from lifecycle import PATIENCE, wait_for
from mock_openai import MockOpenAI
from pictures import chat_part, file_of, picture
from server import SLUICE, Server

UP, LEFT, CTRL_A, CTRL_C, CTRL_D = "\x1b[A", "\x1b[D", "\x01", "\x03", "\x04"


class Terminal:
    """A shell whose controlling terminal the test holds."""

    def __init__(self, arguments, home):
        self.fd, theirs = pty.openpty()
        self.unread = b""
        self.process = subprocess.Popen(
            ["setsid", "--ctty", SLUICE, "shell", *map(str, arguments)],
            stdin=theirs,
            stdout=theirs,
            stderr=theirs,
            env=os.environ | {"HOME": str(home), "XDG_STATE_HOME": "", "TERM": "xterm"},
        )
        os.close(theirs)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self.fd)

    def read_to(self, text):
        while text.encode() not in self.unread:
            assert select.select([self.fd], [], [], PATIENCE)[0], self.unread
            self.unread += os.read(self.fd, 4096)
        shown, _, self.unread = self.unread.partition(text.encode())
        return shown.decode()

    def prompt(self, text=">>> "):
        """Returns what came before it, once the shell sleeps and waits for keys."""
        shown = self.read_to(text)
        wait_for(lambda: ") S " in Path(f"/proc/{self.process.pid}/stat").read_text())
        return shown

    def type(self, keys):
        os.write(self.fd, keys.encode())

    def enter(self, keys):
        self.type(keys + "\r")
        self.read_to("\n")
        return self.prompt()


@pytest.fixture
def mock():
    with MockOpenAI() as server:
        yield server


@pytest.fixture
def terminal(tmp_path):
    with ExitStack() as stack:

        def start(*arguments):
            shell = Terminal(arguments, tmp_path)
            stack.callback(shell.close)
            shell.greeting = shell.prompt()
            return shell

        yield start


def piped(text, *arguments, **env):
    command = [SLUICE, "shell", *map(str, arguments)]
    return subprocess.run(command, input=text, capture_output=True, text=True, env=os.environ | env)


def said(mock):
    return [message["content"] for message in mock.requests[-1]["messages"]]


def test_a_conversation_goes_on_until_it_is_reset(terminal, mock):
    shell = terminal("--url", mock.url, "--system", "Be brief.")
    assert "Reply 1." in shell.enter("one")
    assert "1 tokens" in shell.enter("two")
    assert said(mock) == ["Be brief.", "one", "Reply 1.", "two"]
    shell.enter("/reset")
    shell.enter("/etc/hosts is what?")
    assert said(mock) == ["Be brief.", "/etc/hosts is what?"]
    shell.type(CTRL_D)
    assert shell.process.wait(PATIENCE) == 0


def test_lines_are_edited_and_recalled_by_the_next_shell(terminal, mock, tmp_path):
    shell = terminal("--url", mock.url)
    shell.enter(f"wrld{LEFT * 3}ö{CTRL_A}你好 ")
    assert said(mock) == ["你好 wörld"]
    terminal("--url", mock.url).enter(UP + "!")
    assert said(mock) == ["你好 wörld!"]
    assert stat.S_IMODE((tmp_path / ".local/state/sluice/history").stat().st_mode) == 0o600


def test_think_sets_the_reasoning_which_is_dimmed(terminal, mock):
    mock.script = lambda _: [{"reasoning_content": "Hm."}, {"content": "Yes."}]
    shell = terminal("--url", mock.url)
    assert "\x1b[2mHm.\x1b[0m" in shell.enter("one")
    for command, expected in [
        ("/think", {"reasoning_effort": "none"}),
        ("/think", {"chat_template_kwargs": {"enable_thinking": True}}),
        ("/think high", {"reasoning_effort": "high"}),
        ("/think auto", {}),
    ]:
        shell.enter(command)
        shell.enter("more")
        usual = {"model", "messages", "stream", "stream_options"}
        assert {k: v for k, v in mock.requests[-1].items() if k not in usual} == expected


def test_ctrl_c_stops_a_reply_or_drops_a_line_and_the_shell_goes_on(terminal, mock):
    held = threading.Event()
    mock.script = lambda _: [{"content": "Half"}, held, {"content": " and more"}]
    shell = terminal("--url", mock.url)
    shell.type("one\r")
    shell.read_to("Half")
    shell.type(CTRL_C)
    assert "[stopped]" in shell.prompt()
    held.set()
    shell.type("never mind")
    shell.prompt("never mind")
    shell.type(CTRL_C)
    shell.prompt()
    shell.enter("two")
    assert said(mock) == ["one", "Half", "two"]


def test_an_error_leaves_the_conversation_as_it_was(terminal, mock):
    mock.context = 10
    shell = terminal("--url", mock.url)
    assert "/reset starts a new conversation" in shell.enter("far too long for it")
    assert "/help lists them" in shell.enter("/thnik")
    assert "not 'hard'" in shell.enter("/think hard")
    shell.enter("short")
    assert said(mock) == ["short"]


@pytest.mark.parametrize("line_end", ["\r", "\n", "\r\n"])
def test_a_paste_is_one_message_that_enter_sends(terminal, mock, line_end):
    shell = terminal("--url", mock.url)
    assert "\x1b[?2004h" in shell.greeting
    lines = ["/reset", "", "\tif ä:\\", *(f"line {n} " * 4 for n in range(40))]
    shell.type(f"\x1b[200~{line_end.join(lines)}\x1b[201~ Why?")
    shell.prompt("Why?")
    assert not mock.requests
    shell.enter("")
    assert said(mock) == ["\n".join(lines) + " Why?"]
    shell.type(CTRL_D)
    shell.read_to("\x1b[?2004l")


def test_a_pipe_is_one_message(mock):
    text = "/reset this:\n\n\tdef f():\\\n/exit\n" + "long " * 20000
    assert piped(text + "\n", "--url", mock.url).stdout == "Reply 1.\n"
    assert said(mock) == [text]
    assert "/reset" in piped("/help\n", "--url", mock.url).stderr
    assert piped("\n", "--url", mock.url).returncode == 0
    endless = piped("y\n" * (33 << 20), "--url", mock.url)
    assert endless.returncode == 1 and "limit of 64 MiB" in endless.stderr
    assert len(mock.requests) == 1


def test_in_a_pipe_only_the_answers_are_output_and_none_can_steer_a_terminal(mock):
    mock.script = lambda _: [{"reasoning_content": "Hm."}, {"content": "a\x1b[2J\x9bb"}]
    result = piped("one\\\nline\n/exit\nunread\n", "--lines", "--url", mock.url)
    assert (result.returncode, result.stdout, result.stderr) == (
        0,
        "a\\u001b[2J\\u009bb\n",
        "Hm.\n",
    )
    assert said(mock) == ["one\nline"]


def test_an_image_goes_with_the_next_message_only(mock, tmp_path):
    (tmp_path / "a b.png").write_bytes(file := file_of(picture(9, 9)))
    for name in [f"{tmp_path}/a b.png", f"'{tmp_path}/a b.png' ", rf"{tmp_path}/a\ b.png"]:
        assert piped(f"/image {name}\none\ntwo\n", "--lines", "--url", mock.url).returncode == 0
        first, _, second = said(mock)
        assert (first, second) == ([chat_part(file), {"type": "text", "text": "one"}], "two")
    assert "is none" in piped(f"/image {tmp_path}\n", "--lines", "--url", mock.url).stderr


def test_in_a_pipe_the_first_error_ends_it(mock):
    mock.context = 3
    assert piped("too long\nok\n", "--lines", "--url", mock.url).returncode == 1
    assert len(mock.requests) == 1


def test_it_waits_for_a_server_that_is_loading(tiny_model):
    server = Server(tiny_model, "--device", "cpu", "--api-key", "key")
    try:
        flags = ["--url", server.url, "--max-tokens", 3, "--lines"]
        result = piped("Hello\n/think off\nAgain\n/cache\n", *flags, SLUICE_API_KEY="key")
    finally:
        server.stop()
    assert result.returncode == 0, result.stderr
    assert re.search(r"^kv +tokens", result.stderr, re.M)
    assert server.log.count("/v1/chat/completions 200") == 2


def test_with_a_model_it_starts_a_server_and_stops_it(terminal, tiny_model):
    shell = terminal(
        tiny_model, "--device", "cpu", "-c", 512, "--max-tokens", 5, "--temperature", 0
    )
    port = int(re.search(r":(\d+)\. /help", shell.greeting)[1])
    assert "context 512 tokens" in shell.greeting
    reply = shell.enter("Hello")
    assert "a second" in reply and "/v1/chat/completions" not in reply
    shell.type("/exit\r")
    assert shell.process.wait(PATIENCE) == 0
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_its_own_server_s_failure_is_shown(tmp_path):
    result = piped("Hello\n", tmp_path, "--device", "cpu")
    assert result.returncode == 1 and "is missing" in result.stderr


def test_a_server_that_was_named_is_not_started():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        result = piped("Hello\n", "--url", f"127.0.0.1:{closed.getsockname()[1]}")
    assert result.returncode == 1 and "start a server with `sluice serve`" in result.stderr
