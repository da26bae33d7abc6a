"""`sluice launch`, with a program in each agent's place that prints how it was started."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys
import tomllib

import pytest
from server import SLUICE, Server

from .reciting_model import give_a_tower, write_reciting_model

AGENTS = ["claude", "codex", "opencode"]
KEY, NAME, CONTEXT = "the-servers-key", 'org/it\'s "a" $model', 4096
STAND_IN = f"""#!{sys.executable} -IS
import json, os, sys
print(json.dumps([sys.argv[1:], dict(os.environ)]))
sys.exit(7)
"""


@pytest.fixture(scope="module")
def server(tiny_model):
    flags = ["--api-key", KEY, "--served-model-name", NAME, "--max-model-len", CONTEXT]
    with Server(tiny_model, "--device", "cpu", *flags) as running:
        yield running


@pytest.fixture
def launch(server, tmp_path):
    for agent in AGENTS:
        (tmp_path / agent).write_text(STAND_IN)
        (tmp_path / agent).chmod(0o755)

    def run(*arguments, key=KEY, **variables):
        variables = {"PATH": str(tmp_path), **variables} | ({"SLUICE_API_KEY": key} if key else {})
        command = [SLUICE, "launch", "--url", server.url, *arguments]
        return subprocess.run(command, env=variables, capture_output=True, text=True)

    return run


def started(result):
    assert result.returncode == 7, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("agent", AGENTS)
def test_the_agent_gets_its_arguments_and_only_the_servers_key(launch, agent):
    cloud = ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "CLAUDE_CODE_USE_VERTEX", "CODEX_API_KEY"]
    own = ["--help", "", "--", "--url", "two words", "serve"]
    result = launch(agent, "--", *own, AWS_PROFILE="work", **dict.fromkeys(cloud, "cloud"))
    arguments, variables = started(result)
    assert arguments[-len(own) :] == own
    assert "cloud" not in variables.values()
    assert variables["AWS_PROFILE"] == "work"
    assert KEY not in " ".join(arguments)
    assert sum(KEY in value for value in variables.values()) == 1


def test_claude_code_gets_the_model_and_keeps_the_users_preferences(launch, server):
    _, variables = started(launch("claude", ENABLE_TOOL_SEARCH="true", ANTHROPIC_MODEL="opus"))
    assert variables["ANTHROPIC_BASE_URL"] == server.url
    assert variables["ANTHROPIC_MODEL"] == variables["ANTHROPIC_DEFAULT_HAIKU_MODEL"] == NAME
    assert variables["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == str(CONTEXT)
    assert variables["ENABLE_TOOL_SEARCH"] == "true"


def test_codex_gets_its_settings_as_toml(launch, server):
    arguments, variables = started(launch("codex"))
    settings = tomllib.loads("\n".join(arguments[1::2]))
    provider = settings["model_providers"][settings["model_provider"]]
    assert (settings["model"], settings["model_context_window"]) == (NAME, CONTEXT)
    assert (provider["base_url"], variables[provider["env_key"]]) == (f"{server.url}/v1", KEY)


def test_opencode_gets_one_provider(launch, server):
    _, variables = started(launch("opencode"))
    config = json.loads(variables["OPENCODE_CONFIG_CONTENT"])
    [provider] = [config["provider"][name] for name in config["enabled_providers"]]
    assert config["model"] == f"sluice/{NAME}"
    assert provider["options"]["baseURL"] == f"{server.url}/v1"
    assert provider["models"][NAME]["limit"]["context"] == CONTEXT
    assert "modalities" not in provider["models"][NAME]


def test_opencode_is_told_if_the_model_sees(launch, tmp_path):
    model = give_a_tower(write_reciting_model(tmp_path / "model", "Read"))
    with Server(model, "--device", "cpu", "--served-model-name", "m") as seeing:
        _, variables = started(launch("opencode", "--url", seeing.url))
    told = json.loads(variables["OPENCODE_CONFIG_CONTENT"])["provider"]["sluice"]["models"]["m"]
    assert told["modalities"] == {"input": ["text", "image"], "output": ["text"]}


@pytest.mark.parametrize("agent", AGENTS)
def test_a_dry_run_prints_a_script_that_does_the_same_without_the_key(launch, tmp_path, agent):
    script = launch(agent, "--dry-run", "--", "it's", OPENAI_API_KEY="cloud").stdout
    assert KEY not in script and "cloud" not in script
    given = {"PATH": str(tmp_path), "SLUICE_API_KEY": KEY, "OPENAI_API_KEY": "cloud"}
    by_shell = subprocess.run(["/bin/sh", "-c", script], env=given, capture_output=True, text=True)
    arguments, variables = started(launch(agent, "--", "it's"))
    shell_arguments, shell_variables = started(by_shell)
    assert shell_arguments == arguments
    assert "OPENAI_API_KEY" not in shell_variables
    del variables["no_proxy"], variables["NO_PROXY"]
    assert variables.items() <= shell_variables.items()


def test_the_key_may_come_from_a_flag_or_a_file(launch, tmp_path):
    (tmp_path / "keys").write_text(f"{KEY}\r\nanother\r\n")
    for flags in [("--api-key", KEY), ("--api-key-file", tmp_path / "keys")]:
        assert started(launch("claude", *flags, key="wrong"))[1]["ANTHROPIC_AUTH_TOKEN"] == KEY


@pytest.mark.parametrize("url", ["127.0.0.1:{}", "http://127.0.0.1:{}/", "http://127.0.0.1:{}/v1/"])
def test_any_spelling_of_the_url_works_and_passes_by_a_proxy(launch, server, url):
    result = launch("claude", "--url", url.format(server.port), http_proxy=server.url, NO_PROXY="a")
    _, variables = started(result)
    assert variables["ANTHROPIC_BASE_URL"] == server.url
    assert {"a", "127.0.0.1"} <= set(variables["no_proxy"].split(","))


@pytest.mark.parametrize("agent", AGENTS)
def test_a_context_that_cannot_hold_the_first_prompt_is_named(launch, agent):
    result = launch(agent)
    assert result.returncode == 7
    assert f"first prompt of {agent}" in result.stderr and f"holds {CONTEXT}" in result.stderr


def test_a_context_that_is_long_enough_gets_no_warning(launch, tiny_model):
    longer = ["--hf-overrides", '{"max_position_embeddings": 16384}']
    with Server(tiny_model, "--device", "cpu", *longer) as server:
        assert launch("codex", "--url", server.url).stderr == ""
        assert "holds 16384" in launch("claude", "--url", server.url).stderr


@pytest.mark.parametrize(("keys", "status"), [(b"\n", 7), (b"\x04", 1)])
def test_on_a_terminal_the_warning_waits_to_be_read(launch, server, tmp_path, keys, status):
    ours, theirs = pty.openpty()
    command = [SLUICE, "launch", "claude", "--url", server.url]
    variables = {"PATH": str(tmp_path), "SLUICE_API_KEY": KEY}
    with subprocess.Popen(command, env=variables, stdin=theirs, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        while b"Press Enter" not in shown:
            shown += os.read(ours, 4096)
        os.write(ours, keys)
    os.close(ours)
    assert process.returncode == status


def test_each_fault_is_named(launch, server):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        results = {
            "sluice serve": launch("claude", "--url", f"127.0.0.1:{silent.getsockname()[1]}"),
            "needs a key": launch("claude", key=None),
            "refuses this API key": launch("claude", key="wrong"),
            "status 404": launch("claude", "--url", f"{server.url}/api"),
            "no user, password": launch("claude", "--url", f"http://a:b@127.0.0.1:{server.port}"),
            "codex is not on the PATH": launch("codex", PATH="/nonexistent"),
            "claude, codex, opencode": launch("cline"),
        }
    for cause, result in results.items():
        assert result.returncode in (1, 2) and cause in result.stderr, result


def test_the_agent_does_not_inherit_an_ignored_sigpipe(launch, tmp_path):
    (tmp_path / "claude").write_text("#!/bin/sh\nkill -PIPE $$\n")
    assert launch("claude").returncode == -signal.SIGPIPE
