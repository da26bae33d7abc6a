"""The flags of `sluice`."""

import re

import pytest
from command import run
from lifecycle import wait_for
from server import Server


def test_the_version_is_the_build_id():
    result = run("--version")
    assert result.returncode == 0
    assert re.fullmatch(r"sluice \d+\.\d+\.\d+\+[0-9a-f]{12}\n", result.stdout)


def test_no_subcommand_shows_those_that_users_may_run():
    result = run()
    assert result.returncode == 2
    assert "serve" in result.stderr and "worker" not in result.stderr


@pytest.mark.parametrize(
    ("flag", "value"),
    [
        ("--port", "65536"),
        ("--port", "-1"),
        ("--port", "http"),
        ("--device", "tpu"),
        ("--gpu", "-1"),
        ("--gpu", "0,"),
        ("--gpu", ""),
        ("--pp-size", "0"),
        ("--tensor-split", "0,0"),
        ("--tensor-split", "1,-1"),
        ("--gpu-memory", "8G,"),
        ("--tp-size", "0"),
        ("--nnodes", "2"),
        ("--node-rank", "1"),
        ("--dist-init-addr", "node0"),
        ("--dist-init-addr", "::1:5000"),
        ("--dist-init-addr", "node0:65535"),
        ("--hang-timeout", "-1"),
        ("--log-format", "xml"),
        ("--memory-ratio", "0"),
        ("--memory-ratio", "90"),
        ("--memory-ratio", "nan"),
        ("--max-running-requests", "0"),
        ("--max-prefill-length", "1.5"),
        ("--max-model-len", "4294967297"),
        ("--kv-cache-tokens", "-5"),
        ("--kv-cache-dtype", "fp8_e5m2"),
        ("--state-cache-size", "0"),
        ("--cpu-threads", "0"),
        ("--moe-strategy", "gpu"),
        ("--moe-cache-rate", "25"),
        ("--moe-cache-rate", "nan"),
        ("--moe-cache-size", "-1"),
        ("--moe-cpu-threads", "-1"),
        ("--gpu-memory", "8"),
        ("--host-memory", "lots"),
        ("--pinned-memory", "-1G"),
        ("--num-tokenizer", "65"),
        ("--max-body-bytes", "0"),
        ("--max-open-requests", "0"),
        ("--idle-timeout", "inf"),
        ("--keep-alive-interval", "0"),
        ("--drain-timeout", "-1"),
        ("--served-model-name", ""),
        ("--tool-call-parser", ""),
        ("--api-key-file", ""),
        ("--cors-origins", "chat.example"),
        ("--cors-origins", "https://chat.example/app"),
        ("--cors-origins", "https://a.example,https://*.example"),
        ("--no-such-flag", "1"),
    ],
)
def test_a_bad_value_is_a_usage_error_that_names_the_flag(tmp_path, flag, value):
    result = run("serve", "--model", tmp_path, "--port", "0", flag, value)
    assert result.returncode == 2
    assert flag in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize("subcommand", ["serve", "check", "profile"])
def test_the_expert_cache_is_sized_one_way_only(tmp_path, subcommand):
    result = run(subcommand, tmp_path, "--moe-cache-rate", 0.5, "--moe-cache-size", 8)
    assert result.returncode == 2
    assert "--moe-cache-rate excludes --moe-cache-size" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("serve --tp-size 2 --gpu 1", "--gpu names 1 GPU, but --tp-size 2 gives this host 2 ranks"),
        ("check --tp-size 4 --nnodes 2 --gpu 0,1,2,3", "gives this host 2 ranks"),
        ("serve --tp-size 3 --nnodes 2", "--tp-size 3 is not a multiple of --nnodes 2"),
        ("serve --tp-size 2 --nnodes 2", "--nnodes 2 needs --dist-init-addr"),
        (
            "serve --pp-size 2 --tp-size 2 --gpu 0,1",
            "--tp-size 2 times --pp-size 2 gives this host 4",
        ),
        ("serve --pp-size 3 --nnodes 2", "--pp-size 3 is not a multiple of --nnodes 2"),
        ("serve --pp-size 3 -ts 1,1", "a share above 0 for each stage, and there are 3"),
        ("serve --gpu 0,1,2 -ts 1,1", "--tensor-split has 2 shares, but --gpu names 3"),
        ("serve -sm row -ts 3,1", "--tensor-split is unequal"),
        ("serve -sm none --gpu 0,1", "--split-mode none does not go with"),
        ("serve -sm layer --tp-size 2", "--split-mode layer does not go with --tp-size 2"),
        ("serve --pp-size 3 --gpu-memory 8G,4G", "--gpu-memory has 2 sizes, but this host has 3"),
        ("profile --gpu 0,1", "sluice profile takes one GPU"),
        ("profile --tp-size 2", "--tp-size"),
        ("doctor --gpu 0,1", "sluice doctor takes one GPU"),
    ],
)
def test_flags_that_do_not_agree_are_a_usage_error(arguments, message):
    result = run(*arguments.split(), HF_HUB_OFFLINE=1)
    assert result.returncode == 2
    assert message in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("sevre", "sevre is not a command of Sluice: did you mean serve?"),
        ("xyzzy", "xyzzy is not a command of Sluice\n"),
        ("serve --prot 80", "--prot is not a flag of `sluice serve`: did you mean --port?"),
        ("serve --max-model-length=9", "did you mean --max-model-len?"),
        ("serve --served", "did you mean --served-model-name?"),
        ("serve --device cdua", "did you mean cuda?"),
        ("serve --port", "--port needs a value"),
        ("serve one two", "too many arguments for `sluice serve [MODEL] [flags]`"),
        ("shell --sytem hello", "did you mean --system?"),
        ("shell --devise cpu", "did you mean --device?"),
        ("shell model --url localhost:1", "--url attaches to a running server"),
        ("ctl", "say what to do"),
        ("ctl helth", "did you mean health?"),
        ("ctl stats --kv 1K", "only `sluice ctl cache` sets"),
        ("ctl cache rebuild", "needs a size"),
        ("bench decod", "did you mean decode?"),
        ("pull", "name a model"),
        ("launch", "name an agent"),
    ],
)
def test_a_slip_gets_a_suggestion_or_the_way_out(arguments, message):
    result = run(*arguments.split(), HF_HUB_OFFLINE=1, timeout=60)
    assert result.returncode == 2
    assert message in result.stderr


def test_the_start_is_logged_in_a_few_lines(tiny_model):
    with Server(tiny_model, "--device", "cpu", "--max-model-len", "1K") as server:
        wait_for(lambda: "Ready in" in server.log)
    lines = [line for line in server.log.splitlines() if not line.endswith("%")]
    assert len(lines) <= 6, server.log
    assert re.search(r"CPU .*: weights \d.*, KV cache \d", server.log)
    assert f"at {server.url}/v1" in lines[-1] and "a context of 1024 tokens" in lines[-1]


def test_a_worker_cannot_be_started_by_hand():
    result = run("worker", "scheduler", "--build", run("--version").stdout.split()[1])
    assert result.returncode == 1
    assert "only `sluice serve` starts workers" in result.stderr


def test_the_model_is_served_under_the_name_that_was_typed(tiny_model):
    with Server(f"{tiny_model}/.", "--device", "cpu") as server:
        assert server.request("/v1/models")[1]["data"][0]["id"] == f"{tiny_model}/."


def test_flags_reach_the_workers_and_the_last_spelling_wins(tiny_model):
    flags = ["--device", "cpu", "--model-path", tiny_model, "--served-model-name", "tiny"]
    flags += ["--max-model-len", "512", "--max-model-len", "0256", "--max-body-bytes", "1000"]
    flags += ["--max-num-seqs", 2, "--max-num-batched-tokens", 64, "--gpu-memory-utilization", 0.5]
    with Server("/overridden", *flags, "--num-tokenizer", 3) as server:
        health = server.wait_until_healthy()
        assert (health["model"], health["max_context"]) == ("tiny", 256)
        roles = [worker["role"] for worker in health["workers"]]
        assert roles == ["frontend", "tokenizer", "tokenizer", "tokenizer", "scheduler"]
        assert server.request("/v1/completions", {"prompt": "a" * 1000})[0] == 413
