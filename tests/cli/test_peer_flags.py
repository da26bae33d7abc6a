"""Commands that were written for FreeToken, vLLM and llama.cpp."""

import json
import shutil

import httpx
import pytest
from command import facts, run
from server import Server
from tiny_llama import CONFIG
from variants import VARIANTS, published_config

CHAT = {"messages": [{"role": "user", "content": "Hello"}], "max_tokens": 4, "ignore_eos": True}


def serve(command, folder, **env):
    """Runs `sluice serve COMMAND`, but on a free port."""
    return Server(None, *command.replace("DIR", str(folder)).split(), "--port", 0, env=env)


def answer(server):
    status, reply = server.request("/v1/chat/completions", CHAT)
    assert status == 200 and reply["usage"]["completion_tokens"] == 4
    return reply


def test_a_command_of_freetoken_serves(tmp_path):
    from random_checkpoint import write_random_checkpoint

    write_random_checkpoint(published_config(VARIANTS["qwen3-moe"]), tmp_path)
    command = (
        "--model DIR --port 1919 --moe-backend hybrid --max-running-requests 4 --memory-ratio 0.88"
        " --host 127.0.0.1 --cors-origins tauri://localhost,http://localhost:1420"
    )
    with serve(command, tmp_path) as server:
        answer(server)
        assert server.request("/v1/stats")[1]["experts"]["strategy"] == "hybrid"
        for origin, status in [("tauri://localhost", 200), ("http://localhost:1421", 403)]:
            reply = httpx.get(f"{server.url}/v1/models", headers={"Origin": origin})
            assert reply.status_code == status
    assert "ignored" not in server.log


def test_a_command_of_vllm_serves(tiny_model, tmp_path):
    folder = shutil.copytree(tiny_model, tmp_path / "long")
    (folder / "config.json").write_text(json.dumps(CONFIG | {"max_position_embeddings": 262144}))
    command = (
        "DIR --trust-remote-code --max-model-len 180000 --max-num-seqs 1 --tensor-parallel-size 1"
        " --enable-auto-tool-choice --tool-call-parser hermes --gpu-memory-utilization 0.89"
    )
    with serve(command, folder) as server:
        answer(server)
        assert server.request("/health")[1]["max_context"] == 180000
    notes = [line for line in server.log.splitlines() if " is ignored: " in line]
    assert len(notes) == 2
    assert "--trust-remote-code" in notes[0] and "--enable-auto-tool-choice" in notes[1]


@pytest.mark.parametrize(
    "flags",
    [
        "--tokenizer-mode deepseek_v4 --tool-call-parser deepseek_v4",
        "--reasoning-parser deepseek_v4",
        "--tool-call-parser deepseekv4 --reasoning-parser deepseek-v4",
        "--tool-call-parser glm47 --reasoning-parser glm45",
        "--tool-call-parser glm45 --reasoning-parser glm47",
        "--tool-call-parser glm",
        "--tokenizer-mode kimi_k3 --tool-call-parser kimi_k3 --reasoning-parser kimi_k3",
    ],
)
def test_the_peers_names_for_parsers_are_known(tiny_model, flags):
    result = run("check", tiny_model, "--device", "cpu", *flags.split())
    assert result.returncode == 0, result.stderr


def test_a_command_of_llama_cpp_serves(tiny_model):
    command = "-m DIR -c 2048 -np 2 -t 1 -ngl 0 -fa on --jinja --no-mmap -a tiny -n -1"
    with serve(command, tiny_model) as server:
        assert answer(server)["model"] == "tiny"
        health = server.request("/health")[1]
        assert health["max_context"] == 2048 and "1 thread" in health["device"]


@pytest.mark.parametrize("variable", ["FREETOKEN_API_KEY", "VLLM_API_KEY", "LLAMA_API_KEY"])
def test_a_peer_s_key_still_guards_the_server(tiny_model, variable):
    with serve("DIR --device cpu", tiny_model, **{variable: "theirs"}) as server:
        assert server.request("/v1/models")[0] == 401
        assert httpx.get(f"{server.url}/v1/models", headers={"x-api-key": "theirs"}).is_success


@pytest.mark.parametrize(
    ("flags", "context", "ignored"),
    [
        ("DIR --max_model_len=2k", 2000, 0),
        ("DIR --max-seq-len-override 2K", 2048, 0),
        ("DIR --max-model-len -1 -tp 1 -pp 1 -n 1", 8192, 0),
        ("--dtype bfloat16 --enforce-eager --activation-dtype bf16 DIR", 8192, 1),
        ("DIR --cudagraph-capture-sizes 1 2 4 --max-model-len 99", 99, 1),
        ("DIR --compilation-config.mode=3 -O3 --no-enforce-eager", 8192, 2),
        ("DIR --disable-cuda-graph --graph 0 -O0 -cc.cudagraph_mode=NONE", 8192, 0),
        ("DIR --graph 8 -cc.cudagraph_mode=FULL -cc.mode=NONE", 8192, 3),
        ("-fa DIR --ctx-size 0 -ngl 99", 8192, 2),
    ],
)
def test_a_flag_is_translated_or_noted(tiny_model, flags, context, ignored):
    result = run("check", "--device", "cpu", *flags.replace("DIR", str(tiny_model)).split())
    assert result.returncode == 0, result.stderr
    assert facts(result, "context") == [f"{context} tokens"]
    assert result.stderr.count(" is ignored: ") == ignored


@pytest.mark.parametrize(
    "flags",
    [
        "--enable-lora",
        "--data-parallel-size 2",
        "--dtype float32",
        "--ssl-keyfile secret.pem",
        "--hf-token secret",
        "--tokenizer other",
        "--config serve.yaml",
        "--typical 0.7",
        "-n 512",
        "-ctk q4_0",
        "-hff model.gguf",
    ],
)
def test_a_flag_that_cannot_be_honoured_is_refused(tmp_path, flags):
    result = run("serve", tmp_path, *flags.split(), timeout=60)
    assert result.returncode == 2
    assert result.stderr.startswith(flags.split()[0]) and " is not supported: " in result.stderr
    assert "secret" not in result.stderr


def test_all_refusals_come_at_once_and_no_neutral_value_is_among_them(tmp_path):
    neutral = "--typical 1.0 --dry-multiplier 0 --mirostat 0 --repeat-last-n -1 --hf-overrides {}"
    flags = f"--enable-lora {neutral} --mirostat 2 -ctk q4_0 --override-generation-config 7"
    result = run("serve", tmp_path, *flags.split(), timeout=60)
    named = [line.split()[0] for line in result.stderr.splitlines()[:-1]]
    assert named == ["--enable-lora", "--mirostat", "-ctk", "--override-generation-config"]


def test_q8_0_is_the_8_bit_cache_with_a_note(tiny_model):
    plain, ours, theirs = (
        run("check", tiny_model, "--device", "cpu", "--kv-cache-tokens", 8192, *flags)
        for flags in ([], ["--kv-cache-dtype", "fp8"], ["-ctk", "q8_0", "-ctv", "q8_0"])
    )
    assert facts(theirs, "KV cache") == facts(ours, "KV cache") != facts(plain, "KV cache")
    assert "-ctk q8_0 is taken as --kv-cache-dtype=fp8" in theirs.stderr


def test_a_missing_gguf_file_is_not_taken_for_a_hub_id(tmp_path):
    result = run("check", tmp_path / "model.gguf")
    assert result.returncode == 1 and "cannot open the file" in result.stderr


def test_the_table_is_printed():
    listing = run("serve", "--help-peers").stdout
    assert "--trust-remote-code\n    ignored: " in listing and "means --max-model-len" in listing
