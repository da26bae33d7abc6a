"""A real Claude Code and a real Codex, started by `sluice launch`, take a turn on a real server."""

import json
import os
import subprocess
from pathlib import Path
from urllib.request import Request, urlopen

import pytest
from pictures import picture
from server import SLUICE, Server

from ..frontend.stage import wait_for
from .reciting_model import ANSWER, CONTEXT, give_a_tower, write_reciting_model

AGENTS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "sluice/agents"
FOLDERS = [AGENTS / "claude_agent_sdk/_bundled", AGENTS / "codex_cli_bin/bin"]
KEY, PAGE, NOWHERE = "the-servers-key", 16, "http://127.0.0.1:9"
COMMAND = "echo 42th > proof.txt"
pytestmark = [
    pytest.mark.skipif(not AGENTS.is_dir(), reason="tools/install_agents.sh has not been run"),
    pytest.mark.usefixtures("only_loopback"),
]

# Each user's settings name another provider, which must be neither used nor changed.
CLAUDE_SETTINGS = {
    "model": "another",
    "env": {"ANTHROPIC_BASE_URL": NOWHERE, "ANTHROPIC_API_KEY": "k", "ANTHROPIC_MODEL": "other"},
}
CODEX_SETTINGS = f"""\
model = "other"
model_provider = "other"
model_providers.other = {{ name = "Other", base_url = "{NOWHERE}" }}
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel = {{ exporter = "none", trace_exporter = "none", metrics_exporter = "none" }}

[features]
apps = false
daemon_auto_start = false
plugins = false
plugin_discovery_prefetch = false
remote_plugin = false
tool_suggest = false
unbounded_connection_retries = false
"""


def take_turn(home, model, settings, agent, *arguments, name="org/model", image_tokens=0):
    """Returns the events that the agent prints. `settings` is a file's name and its text."""
    settings_file, text = home / settings[0], settings[1]
    settings_file.parent.mkdir()
    settings_file.write_text(text)
    (home / "work").mkdir()
    environment = {
        "HOME": str(home),
        "PATH": os.pathsep.join([*map(str, FOLDERS), "/usr/bin", "/bin"]),
        "SLUICE_API_KEY": KEY,
        "CLAUDE_CODE_USE_BEDROCK": "1",
        "OPENAI_API_KEY": "a-cloud-key",
    }
    flags = ["--device", "cpu", "--cpu-threads", 1, "--api-key", KEY, "--served-model-name", name]
    with Server(model, *flags, "--kv-cache-tokens", CONTEXT) as server:
        done = subprocess.run(
            [SLUICE, "launch", agent, "--url", server.url, "--", *arguments],
            cwd=home / "work",
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=600,
        )
        print(done.stdout, done.stderr, server.log)
        scrape = Request(f"{server.url}/metrics", headers={"Authorization": f"Bearer {KEY}"})
        encoded = f"\nsluice_encoded_image_tokens_total {image_tokens}\n"
        wait_for(lambda: encoded in urlopen(scrape).read().decode())
    assert done.returncode == 0
    assert settings_file.read_text().startswith(text)  # Codex adds the folders that it trusts.
    return [json.loads(line) for line in done.stdout.splitlines()]


def take_codex_turn(home, model, *arguments, **options):
    flags = ["--json", "--skip-git-repo-check", "--sandbox", "workspace-write", *arguments]
    settings = ".codex/config.toml", CODEX_SETTINGS
    *_, answer, end = take_turn(home, model, settings, "codex", "exec", *flags, "Go.", **options)
    assert (answer["item"]["text"], end["type"]) == (ANSWER, "turn.completed")
    [session] = home.glob(".codex/sessions/**/*.jsonl")
    records = [json.loads(line)["payload"] for line in session.read_text().splitlines()]
    counts = [record["info"] for record in records if record.get("type") == "token_count"]
    assert all(0.9 * CONTEXT <= count["model_context_window"] <= CONTEXT for count in counts)
    usages = [count["last_token_usage"] for count in counts]
    return [(usage["input_tokens"], usage["cached_input_tokens"]) for usage in usages]


def check_cache(requests):
    """Each request is its prompt's tokens, and how many of them the rank found in its cache."""
    print("prompt and cached tokens:", requests)
    (first, cached_first), (second, cached_second) = requests
    assert cached_first == 0
    assert 1000 < first - first % PAGE <= cached_second < second


def test_claude_code_runs_a_tool_and_its_first_prompt_is_then_cached(tmp_path):
    model = write_reciting_model(tmp_path / "model", "Bash", command=COMMAND)
    settings = ".claude/settings.json", json.dumps(CLAUDE_SETTINGS)
    flags = ["--output-format", "stream-json", "--verbose", "--allowedTools", "Bash"]
    flags += ["--permission-mode", "acceptEdits", "--include-partial-messages"]
    *events, end = take_turn(tmp_path, model, settings, "claude", "-p", "Go.", *flags)
    assert (end["result"], end["is_error"]) == (ANSWER, False)
    assert (tmp_path / "work/proof.txt").read_text() == "42th\n"
    assert end["modelUsage"]["org/model"]["contextWindow"] == CONTEXT
    stream = [event["event"] for event in events if event["type"] == "stream_event"]
    usages = [event["usage"] for event in stream if event["type"] == "message_delta"]
    counts = [(usage["input_tokens"], usage["cache_read_input_tokens"]) for usage in usages]
    check_cache([(fresh + cached, cached) for fresh, cached in counts])


def test_claude_code_reads_an_image_file_into_the_vision_tower(tmp_path):
    picture(300, 200).save(path := tmp_path / "screen.png")
    model = give_a_tower(write_reciting_model(tmp_path / "model", "Read", file_path=str(path)))
    settings = ".claude/settings.json", json.dumps(CLAUDE_SETTINGS)
    flags = ["--output-format", "stream-json", "--verbose", "--allowedTools", "Read"]
    *_, end = take_turn(tmp_path, model, settings, "claude", "-p", "Go.", *flags, image_tokens=16)
    assert (end["result"], end["is_error"]) == (ANSWER, False)


def test_codex_views_an_image_file(tmp_path):
    picture(300, 200).save(path := tmp_path / "screen.png")
    model = give_a_tower(write_reciting_model(tmp_path / "model", "view_image", path=str(path)))
    take_codex_turn(tmp_path, model, image_tokens=16)


def test_codex_runs_a_tool_and_its_first_prompt_is_then_cached(tmp_path):
    model = write_reciting_model(tmp_path / "model", "exec_command", cmd=COMMAND)
    # A setting of the user's own must not displace those of the launcher.
    check_cache(take_codex_turn(tmp_path, model, "-c", 'model_reasoning_effort="low"'))
    assert (tmp_path / "work/proof.txt").read_text() == "42th\n"


def test_codex_applies_a_patch_from_a_free_form_tool(tmp_path):
    patch = '*** Begin Patch\n*** Add File: a.py\n+print("a\\tb")\n*** End Patch\n'
    model = write_reciting_model(tmp_path / "model", "apply_patch", input=patch)
    # Codex offers apply_patch only to models in its own catalogue.
    check_cache(take_codex_turn(tmp_path, model, name="gpt-5.5"))
    assert (tmp_path / "work/a.py").read_text() == 'print("a\\tb")\n'
