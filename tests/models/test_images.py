"""Models with a vision tower agree with transformers, however their prompts are cut and cached."""

import functools
import json
import os
import re
import shutil
import signal
import urllib.request

import pytest
import torch
from command import run
from lifecycle import wait_for
from mtp import NAMES
from pictures import picture, say
from replies import (
    MODEL_NAME,
    Reply,
    ask,
    ask_together,
    chat,
    completion,
    parse_scores,
    preemptions,
    random_ids,
    rank_flags,
    rank_pid,
    serve,
    stage_flags,
)
from safetensors.torch import load_file, save_file
from seeing import IMAGE_PAD, TEXT_MODELS, VISION_START, SeeingOracle, write_seeing_model
from synth_tokenizer import IMAGE_MARKERS

CHAT = "/v1/chat/completions"
# Of 7 x 5, 3 x 9, 2 x 3 and again 7 x 5 tokens. The first three are resized.
IMAGES = [picture(230, 150, 1), picture(90, 300, 2), picture(20, 30, 3), picture(224, 160, 4)]
TURNS = [
    say("user", "What is ", IMAGES[0], " beside ", IMAGES[1], "? Take your time over it, please."),
    say("tool", IMAGES[2]),
    say("user", "And this?", IMAGES[3]),
]
SHORT_STEPS = ["--max-prefill-length", 23]


@pytest.fixture(scope="module")
def oracle_of(tmp_path_factory):
    @functools.cache
    def make(family):
        return SeeingOracle(write_seeing_model(family, tmp_path_factory.mktemp(family)))

    return make


def request(messages, max_tokens=20, **options):
    """A reply that held an image token could not be given to transformers."""
    bias = {VISION_START: -100, IMAGE_PAD: -100}
    return chat(messages, max_tokens, ignore_eos=True, logit_bias=bias, **options)


def encoded_tokens(server):
    with urllib.request.urlopen(f"{server.url}/metrics") as response:
        return float(re.search(rb"(?m)^sluice_encoded_image_tokens_total (.+)", response.read())[1])


def converse(server, oracle, **options):
    oracle.show(IMAGES)
    messages, replies = [], []
    for turn in TURNS:
        messages.append(turn)
        replies.append(ask(server, request(messages, **options)))
        assert replies[-1].prompt_ids == oracle.prompt_of(messages)
        messages.append({"role": "assistant", "content": "It is a pattern of coloured squares."})
    return replies


@pytest.mark.parametrize("family", TEXT_MODELS)
def test_cached_turns_in_short_chunks_agree(family, oracle_of, device, report):
    oracle = oracle_of(family)
    with serve(oracle.folder, device, *SHORT_STEPS) as server:
        replies = converse(server, oracle)
        health = server.request("/v1/models")[1]["data"][0]
        assert health["input_modalities"] == ["text", "image"]
        # It is reported once the rank has fallen idle.
        wait_for(lambda: encoded_tokens(server) >= replies[-1].prompt_ids.count(IMAGE_PAD))
        assert encoded_tokens(server) == replies[-1].prompt_ids.count(IMAGE_PAD)
    assert replies[1].cached_tokens > 80 and replies[2].cached_tokens > replies[1].cached_tokens
    report(oracle.assert_parity(replies))


@pytest.mark.parametrize("family", ["qwen3_5", "qwen3_vl"])
def test_a_pipeline_agrees_and_keeps_deepstack_in_its_first_stage(family, oracle_of, device):
    oracle = oracle_of(family)
    with serve(oracle.folder, device, *SHORT_STEPS, *stage_flags("1,9", device)) as server:
        replies = converse(server, oracle)
        first, _ = server.request("/v1/stats")[1]["ranks"]
    assert first["layers"] == (2 if family == "qwen3_vl" else 1)
    oracle.assert_parity(replies)


@pytest.mark.parametrize("family", ["qwen3_5", "qwen3_vl"])
def test_a_hit_ends_inside_an_image_and_another_of_its_size_has_none(family, oracle_of, device):
    oracle = oracle_of(family)
    first, twin = IMAGES[0], IMAGES[3]
    with serve(oracle.folder, device) as server:
        cold = ask(server, request([say("user", "See it:", first)]))
        inside = ask(server, request([say("user", "See it:", first, " and say what.")]))
        other = ask(server, request([say("user", "See it:", twin)]))
        salted = ask(server, request([say("user", "See it:", first)], cache_salt="x"))
    assert inside.prompt_ids[inside.cached_tokens - 1 :][:2] == [IMAGE_PAD] * 2
    assert other.prompt_ids == cold.prompt_ids
    assert other.cached_tokens == salted.cached_tokens == 0
    oracle.show([first]).assert_parity([cold, inside, salted])
    oracle.show([twin]).assert_parity([other])
    with pytest.raises(AssertionError):
        oracle.show([first]).assert_parity([other])


def test_a_batch_of_images_and_text_agrees_through_preemption(oracle_of, device):
    oracle = oracle_of("qwen3_vl")
    images = [picture(128 + 32 * i, 224 - 32 * (i % 3), seed=i) for i in range(6)]
    bodies = [request([say("user", "a" * i, image, "b")], 70) for i, image in enumerate(images)]
    bias = {VISION_START: -100, IMAGE_PAD: -100}
    text = [id_ for id_ in random_ids(40, 0) if id_ not in bias]
    bodies.append(completion(text, 70, logit_bias=bias))
    with serve(oracle.folder, device, *SHORT_STEPS, kv_cache_tokens=400) as server:
        replies = ask_together(server, bodies)
        assert preemptions(server) > 0
    for shown, reply in zip([*([image] for image in images), []], replies, strict=True):
        oracle.show(shown).assert_parity([reply])


def add_mtp_layer(folder, out):
    """A copy of the attention layer stands in. Its drafts are poor, and the rounds are real."""
    shutil.copytree(folder, out)
    tensors = load_file(out / "model.safetensors")
    for name, tensor in list(tensors.items()):
        if ".layers.3." in name:
            tensors["mtp.layers.0." + name.split(".layers.3.")[1]] = tensor.clone()
    hidden = TEXT_MODELS["qwen3_5"]["hidden_size"]
    for norm in ("enorm", "hnorm", "post_norm"):
        tensors[f"mtp.{NAMES[norm]}.weight"] = torch.zeros(hidden)
    tensors["mtp.fc.weight"] = torch.eye(hidden).repeat(1, 2)
    save_file(tensors, out / "model.safetensors", {"format": "pt"})
    return out


def test_rounds_of_speculation_keep_the_positions(oracle_of, device, tmp_path):
    oracle = oracle_of("qwen3_5")
    folder = add_mtp_layer(oracle.folder, tmp_path / "model")
    with serve(folder, device, "--speculation", "mtp", "--draft-tokens", 3) as server:
        replies = converse(server, oracle)
        wait_for(lambda: server.request("/v1/stats")[1]["speculation"]["rounds"] > 20)
    oracle.assert_parity(replies)


@pytest.mark.parametrize(("family", "ranks"), [("qwen3_5", "2"), ("qwen3_vl_moe", "2e")])
def test_several_ranks_agree(family, ranks, oracle_of, device):
    oracle = oracle_of(family)
    with serve(oracle.folder, device, *SHORT_STEPS, *rank_flags(ranks, device)) as server:
        oracle.assert_parity(converse(server, oracle))


def test_a_reply_about_an_image_outlasts_the_rank(oracle_of, device):
    oracle = oracle_of("qwen3_5").show(IMAGES)
    body = request(TURNS[:1], 1500, stream=True, return_token_ids=True, model=MODEL_NAME)
    with serve(oracle.folder, device, "--speculation", "off") as server:
        headers = {"Content-Type": "application/json"}
        post = urllib.request.Request(server.url + CHAT, json.dumps(body).encode(), headers)
        pid, choices = rank_pid(server), []
        with urllib.request.urlopen(post) as response:
            for line in response:
                if not line.startswith(b"data: {"):
                    continue
                choices += json.loads(line[6:])["choices"]
                if len(choices) == 3:
                    os.kill(pid, signal.SIGKILL)
        assert "will go on from where it was" in server.log
    ids = [id_ for choice in choices for id_ in choice.get("token_ids") or []]
    content = [one for choice in choices for one in (choice["logprobs"] or {}).get("content", [])]
    prompt = oracle.prompt_of(TURNS[:1])
    assert len(ids) == 1500
    scores = parse_scores({"content": content}, len(prompt))
    oracle.assert_parity([Reply(prompt, ids, "", "length", 0, scores, device == "cpu")])


def test_published_stacks_of_experts_are_transposed(oracle_of, device, tmp_path):
    oracle = oracle_of("qwen3_vl_moe")
    folder = shutil.copytree(oracle.folder, tmp_path / "model")
    tensors = load_file(folder / "model.safetensors")
    stacks = [name for name in tensors if name.endswith(("gate_up_proj", "experts.down_proj"))]
    assert stacks
    tensors |= {name: tensors[name].transpose(1, 2).contiguous() for name in stacks}
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    with serve(folder, device) as server:
        oracle.show(IMAGES).assert_parity([ask(server, request(TURNS[:1]))])


def refusal_of(server):
    status, answer = server.request(CHAT, {"messages": TURNS[:1]})
    assert (status, answer["error"]["param"]) == (400, "messages[0].content[1]")
    assert "input_modalities" not in server.request("/v1/models")[1]["data"][0]
    return answer["error"]["message"]


@pytest.mark.parametrize("family", ["qwen3_5_moe", "qwen3_vl_moe"])
def test_with_an_expert_cache_the_tower_stays_on_the_host(family, oracle_of, device):
    oracle = oracle_of(family)
    flags = ["--moe-cache-size", 12, "--moe-strategy", "offload", *SHORT_STEPS]
    with serve(oracle.folder, device, *flags, "--text-model-only") as blind:
        assert "--text-model-only" in refusal_of(blind)
    with serve(oracle.folder, device, *flags) as server:
        oracle.assert_parity(converse(server, oracle))
    assert len({re.search(r"weights [^,]*", one.log)[0] for one in (blind, server)}) == 1


@pytest.mark.parametrize(
    ("file", "change", "cause"),
    [
        ("config.json", {"vision_config": {"hidden_act": "relu"}}, "hidden_act"),
        ("config.json", {"vision_config": {"depth": 2}}, "blocks.2."),
        ("preprocessor_config.json", {"resample": 0}, "resample"),
        ("preprocessor_config.json", None, "preprocessor_config.json"),
    ],
)
def test_a_tower_that_cannot_be_run_leaves_text_as_it_is(
    file, change, cause, oracle_of, cpu_only, tmp_path
):
    oracle = oracle_of("qwen3_5")
    folder = shutil.copytree(oracle.folder, tmp_path / "model")
    settings = json.loads((folder / file).read_text())
    (folder / file).unlink()
    for key, value in (change or {}).items():
        settings[key] = settings[key] | value if isinstance(value, dict) else value
        (folder / file).write_text(json.dumps(settings))
    with serve(folder, "cpu") as server:
        assert cause in refusal_of(server)
        oracle.show([]).assert_parity([ask(server, request([say("user", "Hello")]))])
    demanded = run("check", folder, "--device", "cpu", "--enable-vision")
    assert demanded.returncode == 1 and cause in demanded.stderr


def test_a_tower_yields_to_text_where_memory_is_short(shared_checkpoints, cpu_only, tmp_path):
    for name in ("config.json", "preprocessor_config.json"):
        shutil.copy(shared_checkpoints / "Qwen--Qwen3.6-35B-A3B" / name, tmp_path)

    def plan(gpu, *flags, ram="256G"):
        machine = ["--assume-gpu", gpu, "--assume-ram", ram]
        result = run("check", tmp_path, "--dummy-weight", *machine, *flags)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def line(name, report):
        return re.search(rf"(?m)^\s*{name}\b.*", report)[0]

    assert "up to 16384 tokens each" in plan("140G")
    assert "up to 4096 tokens each" in plan("80G")
    seeing, blind = plan("8G"), plan("8G", "--text-model-only")
    assert "up to 4096 tokens each" in seeing and "tokens each" not in blind
    for name in ("weights", "expert slots"):
        assert line(name, seeing) == line(name, blind)
    # There, the tower would push experts out of the host's memory.
    assert "tokens each" not in plan("8G", ram="32G")
    assert "tokens each" in plan("8G", "--enable-vision", ram="32G")


def test_a_typed_image_token_stays_text_and_a_large_image_is_scaled_down(oracle_of, cpu_only):
    oracle = oracle_of("qwen3_5")
    with serve(oracle.folder, "cpu", "--image-max-tokens", 12) as server:
        reply = ask(server, request([say("user", "".join(IMAGE_MARKERS), picture(640, 480))], 1))
    assert reply.prompt_ids.count(VISION_START) == 1
    assert reply.prompt_ids.count(IMAGE_PAD) == 12
