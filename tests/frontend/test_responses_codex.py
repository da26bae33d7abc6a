"""A real Codex takes a turn against a scripted model. SLUICE_CODEX names its executable."""

import json
import os
import subprocess

import pytest
from scripted_model import ScriptedModel, call, think

from .stage import MODEL

CODEX = os.environ.get("SLUICE_CODEX")
pytestmark = pytest.mark.skipif(not CODEX, reason="SLUICE_CODEX is not set")

# All that would talk to anything but the server is off.
CONFIG = """\
model = "{model}"
model_provider = "sluice"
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

[model_providers.sluice]
name = "Sluice"
base_url = "http://127.0.0.1:{port}/v1"
wire_api = "responses"
request_max_retries = 0
stream_max_retries = 0
"""


def run_codex(scripted, home, prompt, model=MODEL):
    """Returns the events of one turn."""
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text(CONFIG.format(model=model, port=scripted.stage.port))
    (home / "work").mkdir()
    flags = ["--json", "--ephemeral", "--skip-git-repo-check", "--sandbox", "workspace-write"]
    done = subprocess.run(
        [CODEX, "exec", *flags, prompt],
        cwd=home / "work",
        env={"HOME": str(home), "PATH": "/usr/bin:/bin"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    return [json.loads(line) for line in done.stdout.splitlines()]


def test_codex_runs_a_tool_and_its_next_prompt_extends_the_last(scripted, tmp_path):
    first_reply = think("Ask the shell.") + call("exec_command", cmd="echo $((6 * 7))th")
    scripted.say(first_reply, "It is 42.")
    *_, answer, end = run_codex(scripted, tmp_path, "What is six times seven?")
    first, second = scripted.prompts
    assert (answer["item"]["text"], end["type"]) == ("It is 42.", "turn.completed")
    assert second.startswith(first + first_reply)
    assert "42th" in second


def test_codex_applies_a_patch_from_a_free_form_tool(make_stage, agent_model, tmp_path):
    model = "gpt-5.5"  # Codex offers apply_patch only to models in its own catalogue.
    stage = make_stage(model=agent_model, max_context=1 << 18, served_model_name=model)
    patch = '*** Begin Patch\n*** Add File: a.py\n+print("a\\tb")\n*** End Patch\n'
    with ScriptedModel(stage, agent_model) as scripted:
        scripted.say(call("apply_patch", input=patch), "Done.")
        run_codex(scripted, tmp_path, "Write a.py.", model)
    first, second = scripted.prompts
    assert (tmp_path / "work/a.py").read_text() == 'print("a\\tb")\n'
    assert second.startswith(first + call("apply_patch", input=patch))
