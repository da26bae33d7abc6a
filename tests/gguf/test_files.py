"""Serving a GGUF file, from a path or from the hub, and refusing one from its header."""

import struct

import pytest
from command import facts, run
from mock_hub import MODEL
from replies import ask, chat, completion, serve
from server import Server
from tiny_gguf import HIDDEN, Type, write_tiny_gguf

CPU = ("--device", "cpu", "--cpu-threads", "1")
HELLO = [{"role": "user", "content": "ab"}]


def fault_of(*arguments, **env):
    result = run(*arguments, **env)
    assert result.returncode == 1 and "Check failed" not in result.stderr, result.stderr
    return result.stderr


def greedy(model):
    with serve(model, "cpu") as server:
        return ask(server, completion("abc", 12, temperature=0)).scores


def test_the_header_gives_the_template_the_stops_and_the_sampling(tmp_path):
    file = write_tiny_gguf(tmp_path / "tiny.gguf", keys={"general.sampling.top_k": 1})
    assert facts(run("check", file, *CPU), "end of sequence") == ["256, 258"]
    with serve(file, "cpu") as server:
        replies = [ask(server, chat(HELLO, 8, seed=seed)) for seed in (1, 2)]
    assert replies[0].prompt_ids[0] == 257 and 259 in replies[0].prompt_ids
    assert replies[0].token_ids == replies[1].token_ids


def test_a_split_file_and_one_with_no_extension_are_the_same_model(tmp_path):
    whole = write_tiny_gguf(tmp_path / "whole.gguf").rename(tmp_path / "sha256-0a1b")
    first = write_tiny_gguf(tmp_path / "split.gguf", tensors_in_part=4)
    assert first.name == "split-00001-of-00003.gguf"
    assert greedy(first) == greedy(whole)
    (tmp_path / "split-00003-of-00003.gguf").unlink()
    assert "split-00003-of-00003.gguf is missing" in fault_of("check", first, *CPU)
    assert "one part of a split file" in fault_of("check", first.rename(tmp_path / "a.gguf"), *CPU)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "walrus"}, "general.architecture is walrus"),
        ({"keys": {"general.type": "adapter"}}, 'general.type is "adapter"'),
        ({"keys": {"tokenizer.ggml.pre": "walrus"}}, 'the pre-tokenizer "walrus"'),
        ({"keys": {"tokenizer.ggml.model": "t5"}}, 'is "t5", but must be'),
        ({"keys": {"tokenizer.ggml.eos_token_id": 999}}, "there are 260 tokens"),
        ({"keys": {"llama.expert_count": 8}}, "llama.expert_count is 8"),
        ({"keys": {"llama.attn_logit_softcapping": 30.0}}, "attn_logit_softcapping is 30"),
        ({"keys": {"llama.rope.scaling.type": "longrope"}}, 'is "longrope"'),
        ({"keys": {"prism.hadamard.version": 1}}, "rotates the weights"),
        ({"keys": {"llama.embedding_length": None}}, "llama.embedding_length is missing"),
        ({"keys": {"llama.block_count": 2}}, "no tensor of block 1"),
        ({"keys": {"llama.feed_forward_length": 128}}, "blk.0.ffn_gate.weight has shape"),
        ({"shapes": {"blk.0.attn_v": None}}, "v_proj.weight is missing"),
        ({"shapes": {"blk.0.attn_q_norm": (HIDDEN,)}}, "blk.0.attn_q_norm.weight may change"),
        ({"shapes": {"blk.0.walrus": (HIDDEN,)}}, "blk.0.walrus.weight may change"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_would_not_be_obeyed_is_refused_by_name(tmp_path, changes, message):
    assert message in fault_of("check", write_tiny_gguf(tmp_path / "a.gguf", **changes), *CPU)


def as_iq1(data):
    entry = b"token_embd.weight" + struct.pack("<IQQ", 2, HIDDEN, 260)
    return data.replace(entry + struct.pack("<I", Type.Q8_0), entry + struct.pack("<I", Type.IQ1_S))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (as_iq1, "token_embd.weight is IQ1_S, which is not supported"),
        (lambda data: data[:-100], "the download is incomplete"),
        (lambda data: data[:1000], "ends inside its header"),
        (lambda data: b"", "ends inside its header"),
        (lambda data: b"<html>" + data, "is not a GGUF file"),
        (lambda data: data[:4] + struct.pack("<I", 1) + data[8:], "GGUF of version 1"),
        (lambda data: data[:4] + struct.pack(">I", 3) + data[8:], "another byte order"),
        (lambda data: data[:8] + b"\xff" * 8 + data[16:], "is damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_file_is_refused(tmp_path, damage, message):
    file = write_tiny_gguf(tmp_path / "a.gguf")
    file.write_bytes(damage(file.read_bytes()))
    assert message in fault_of("check", file, *CPU)


def test_a_quantised_file_is_planned_for_a_gpu(tmp_path):
    assert run("check", write_tiny_gguf(tmp_path / "a.gguf"), "--assume-gpu", "16G").returncode == 0


def test_a_folder_or_dummy_weights_get_advice(tmp_path):
    file = write_tiny_gguf(tmp_path / "a.gguf")
    assert "name the file" in fault_of("check", tmp_path, *CPU)
    assert "not a GGUF file" in fault_of("check", file, "--dummy-weight", *CPU)


@pytest.fixture
def repository(hub, tmp_path):
    # So long a header takes several requests.
    long = {"general.description": "x" * 300_000}
    write_tiny_gguf(tmp_path / "tiny-UD-Q4_K_M.gguf", Type.Q4_0, keys=long)
    write_tiny_gguf(tmp_path / "tiny-Q8_0.gguf")
    write_tiny_gguf(tmp_path / "tiny-Q5_0.gguf", Type.Q5_0, keys={"tokenizer.ggml.pre": "walrus"})
    (tmp_path / "F16").mkdir()
    write_tiny_gguf(tmp_path / "F16" / "tiny-F16.gguf", Type.F16, tensors_in_part=6)
    for path in sorted(tmp_path.rglob("*.gguf")):
        hub.files[str(path.relative_to(tmp_path))] = path.read_bytes()
    hub.files |= {"mmproj-F16.gguf": b"tower", "tiny-BF16.gguf": b"other", "config.json": b"{}"}
    return hub


def downloaded(hub):
    return [request.path.split("/")[-1] for request in hub.downloads()]


@pytest.mark.parametrize(
    ("tag", "files"),
    [
        ("", ["tiny-UD-Q4_K_M.gguf"]),
        (":q8_0", ["tiny-Q8_0.gguf"]),
        (":tiny-Q8_0.gguf", ["tiny-Q8_0.gguf"]),
        (":F16", ["tiny-F16-00001-of-00002.gguf", "tiny-F16-00002-of-00002.gguf"]),
    ],
)
def test_only_the_named_quantisation_is_downloaded(repository, tag, files):
    with Server(None, "-hf", MODEL + tag, *CPU) as server:
        assert (
            server.request("/v1/chat/completions", {"messages": HELLO, "max_tokens": 2})[0] == 200
        )
    assert downloaded(repository) == files
    assert run("pull", MODEL + tag, HF_HUB_OFFLINE=1).stdout.strip().endswith(files[0])


def test_a_second_quantisation_joins_the_first_in_the_cache(repository):
    for tag in (":Q8_0", ":Q4_K_M", ":Q8_0"):
        assert tag[1:] in run("pull", MODEL + tag).stdout
    assert downloaded(repository) == ["tiny-Q8_0.gguf", "tiny-UD-Q4_K_M.gguf"]


def test_the_hub_s_files_are_judged_before_any_download(repository):
    assert run("check", MODEL + ":Q4_K_M", *CPU).returncode == 0
    fault = fault_of("pull", MODEL + ":Q5_0")
    assert f"{MODEL}/tiny-Q5_0.gguf" in fault and "walrus" in fault
    fault = fault_of("pull", MODEL + ":Q4_K")
    assert "no GGUF file of Q4_K" in fault and "tiny-Q8_0.gguf" in fault and "mmproj" not in fault
    del repository.files["F16/tiny-F16-00002-of-00002.gguf"]
    assert "lacks F16/tiny-F16-00002-of-00002.gguf" in fault_of("pull", MODEL + ":F16")
    assert downloaded(repository) == []
