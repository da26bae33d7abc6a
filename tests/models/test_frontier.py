"""DeepSeek-V4, GLM-5.3 and Kimi-K3 agree with their oracles, however they are placed."""

import copy
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
import torch
from command import run
from frontier import frontier_oracle, with_text
from layouts import write_folder
from offloading import counted, settle
from random_checkpoint import save_checkpoint
from refusals import assert_refused
from replies import ask, ask_together, completion, random_ids, rank_flags, rank_pid, serve
from safetensors.torch import load_file

# The first turn is past both indexers' reach, and all fill four of DeepSeek's large pools.
TURNS = [190, 5, 41, 1, 16, 70, 9, 33, 2, 20]
OFFLOAD = ["--moe-cache-rate", 0.4, "--moe-cpu-threads", 2]


@pytest.fixture(scope="module")
def oracles(tmp_path_factory):
    return cache(lambda name: frontier_oracle(name, tmp_path_factory.mktemp(name)))


def converse(server, resumes_every):
    history, replies = [], []
    for turn, added in enumerate(TURNS):
        reply = ask(server, completion(history + random_ids(added, seed=turn), 14))
        assert len(history) - resumes_every <= reply.cached_tokens <= len(history)
        history = reply.all_ids
        replies.append(reply)
    return replies


def alignment(name):
    return 128 if name.startswith("deepseek") else 16


# Chunks of 37 and 43 tokens end at every place in a pool of four. The MTP layer's drafts are wrong.
@pytest.mark.parametrize(
    ("name", "ranks", "flags"),
    [
        ("deepseek", "1", ["--max-prefill-length", 37, "--speculation", "off"]),
        ("deepseek", "2", ["--speculation", "mtp", "--draft-tokens", 5]),
        ("deepseek-nvidia", "2e", [*OFFLOAD, "--speculation", "lookup"]),
        ("glm-zai", "1", ["--max-prefill-length", 43, "--speculation", "off"]),
        ("glm-nvidia", "2", ["--speculation", "mtp", "--draft-tokens", 5]),
        ("glm-redhat", "1", [*OFFLOAD, "--speculation", "mtp", "--draft-tokens", 2]),
        ("kimi", "1", [*OFFLOAD, "--max-prefill-length", 37]),
        ("kimi", "2", []),
        ("kimi", "2e", []),
    ],
    ids=lambda value: "" if isinstance(value, list) else value,
)
def test_ten_cached_turns_agree(oracles, name, ranks, flags, device, report):
    oracle = oracles(name)
    with serve(
        oracle.folder, device, *flags, *rank_flags(ranks, device), "--max-running-requests", 8
    ) as server:
        replies = converse(server, alignment(name))
        settle(server)
        drafted = server.request("/v1/stats")[1].get("speculation")
    assert "mtp" not in flags or drafted["drafted"] > 100
    assert "kept as BF16" not in server.log
    report(oracle.assert_parity(replies))


@pytest.mark.parametrize(
    ("name", "misreadings"),
    [
        (
            "deepseek",
            {
                "index_topk": 23,
                "sliding_window": 25,
                "compress_rope_theta": 10000,
                "swiglu_limit": 10.0,
                "hc_sinkhorn_iters": 1,
            },
        ),
        (
            "glm-nvidia",
            {
                "index_topk": 124,
                "index_kpool_always_select_tail": False,
                "routed_scaling_factor": 1.0,
            },
        ),
        ("kimi", {"attn_res_block_size": 3, "activation_situ_linear_beta": 25.0}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_batch_agrees_and_a_misreading_would_not(oracles, name, misreadings, device, report):
    oracle = oracles(name)
    prompts = [random_ids(length, seed=length) for length in (1, 2, 3, 126, 127, 180)]
    with serve(oracle.folder, device) as server:
        replies = ask_together(server, [completion(prompt, 24) for prompt in prompts])
    report(oracle.assert_parity(replies))
    for key, value in misreadings.items() if device == "cpu" else []:
        parity = oracle.misreading(**{key: value}).measure(replies[-1:], in_fp32=True)
        assert not parity.ours.within_bound_of(parity.yardstick), key


@pytest.mark.parametrize("name", ["deepseek", "glm-nvidia", "kimi"])
def test_drafts_that_are_right_change_no_token(oracles, name, cpu_only):
    """A bias that leaves two tokens makes lookup's drafts right about half the time."""
    body = completion(random_ids(100, seed=1), 200, temperature=1, logit_bias={7: 100, 8: 100})
    answers = []
    for flags in (["off"], ["lookup", "--draft-tokens", 6]):
        with serve(oracles(name).folder, "cpu", "--speculation", *flags) as server:
            answers.append(ask(server, body))
            settle(server)
            drafts = server.request("/v1/stats")[1].get("speculation")
    assert answers[0].token_ids == answers[1].token_ids and drafts["accepted"] > 30
    oracles(name).assert_parity(answers[1:])


@pytest.mark.parametrize("name", ["deepseek", "glm-nvidia"])
def test_a_prefix_comes_back_from_the_host(oracles, name, device, report):
    oracle, flags = oracles(name), ["--host-cache", "256MB", "--max-model-len", 640]
    with serve(oracle.folder, device, *flags, kv_cache_tokens=640) as server:
        first = ask(server, completion(random_ids(300, seed=1), 8))
        ask(server, completion(random_ids(600, seed=2), 8))
        again = ask(server, completion(first.all_ids + random_ids(9, seed=3), 100))
    assert again.cached_tokens >= 256
    report(oracle.assert_parity([again]))


def test_a_reply_survives_its_rank(oracles, device):
    oracle = oracles("deepseek")
    with serve(oracle.folder, device) as server, ThreadPoolExecutor() as threads:
        pid = rank_pid(server)
        reply = threads.submit(ask, server, completion(random_ids(100, seed=1), 700))
        while not server.request("/v1/stats")[1]["requests"]["running"]:
            assert not reply.done()
        os.kill(pid, signal.SIGKILL)
        oracle.assert_parity([reply.result()])
        assert rank_pid(server) != pid


@pytest.mark.parametrize("name", ["deepseek", "glm-nvidia"])
def test_what_save_pretrained_writes_loads(oracles, name, device, tmp_path, report):
    oracle = copy.copy(oracles(name))
    # A model that was loaded would save the names that it was loaded from.
    loaded = oracle.fp32.model
    fresh = type(loaded)(copy.deepcopy(loaded.config))
    fresh.load_state_dict(loaded.state_dict())
    fresh.config.vocab_size = fresh.config.get_text_config().vocab_size
    with serve(save_checkpoint(fresh, tmp_path), device) as server:
        reply = ask(server, completion(random_ids(150, seed=1), 30))
    report(oracle.assert_parity([reply]))


@pytest.mark.parametrize(
    ("name", "key", "value"),
    [
        ("deepseek", "hc_mult", 2),
        ("deepseek", "compress_ratios", [0, 8, 128]),
        ("deepseek", "scoring_func", "softmax"),
        ("deepseek", "norm_topk_prob", False),
        ("glm-zai", "n_group", 2),
        ("glm-zai", "indexer_types", ["full", "shared", "full"]),
        ("glm-zai", "qk_rope_head_dim", 64),
        ("kimi", "mla_use_nope", False),
        ("kimi", "hidden_act", "silu"),
    ],
)
def test_a_setting_that_is_not_obeyed_is_refused(oracles, name, key, value, cpu_only, tmp_path):
    oracle = oracles(name)
    write_folder(
        tmp_path,
        with_text(oracle.config, {key: value}),
        load_file(oracle.folder / "model.safetensors"),
    )
    assert_refused(tmp_path, "config.json", key)


@pytest.mark.parametrize(("expert", "cause"), [(12, "there are 12"), (None, "twice")])
def test_a_damaged_table_of_experts_is_refused(oracles, expert, cause, cpu_only, tmp_path):
    oracle = oracles("deepseek")
    tensors = load_file(oracle.folder / "model.safetensors")
    row = tensors["layers.0.ffn.gate.tid2eid"][5]
    row[1] = row[0] if expert is None else expert
    result = run(
        "serve", write_folder(tmp_path, oracle.config, tensors), "--device", "cpu", "--port", 0
    )
    assert (
        result.returncode != 0
        and "tid2eid gives token 5" in result.stderr
        and cause in result.stderr
    )


def test_an_fp8_cache_is_refused(oracles, cpu_only):
    result = run("check", oracles("kimi").folder, "--device", "cpu", "--kv-cache-dtype", "fp8")
    assert result.returncode != 0 and "--kv-cache-dtype" in result.stderr


def test_experts_that_only_the_device_has_room_for_follow_use(device, tmp_path, report):
    """A bias keeps the choices among 54 experts that start on the host. The device starts with 32
    others, for which the host has no room, and which leave it only 36 slots."""
    sizes = {"n_routed_experts": 16, "num_experts_per_tok": 4, "num_nextn_predict_layers": 0}
    sizes |= {"num_hidden_layers": 6, "mlp_layer_types": ["sparse"] * 6}
    sizes |= {"layer_types": ["linear_attention", "deepseek_sparse_attention"] * 3}
    oracle = frontier_oracle("glm-zai", tmp_path, **sizes)
    tensors = load_file(tmp_path / "model.safetensors")
    for name in [name for name in tensors if name.endswith("correction_bias")]:
        tensors[name] = oracle.values[name] = (torch.arange(16) < 9).float()
    write_folder(tmp_path, oracle.config, tensors)
    oracle = oracle.misreading()
    flags = ["--moe-strategy", "offload", "--moe-cache-size", 68, "--host-memory", "7950kB"]
    with serve(tmp_path, device, *flags, "--speculation", "off") as server:
        replies = [ask(server, completion(random_ids(4, seed=1), 200))]
        later, counts = counted(server, [completion(random_ids(4, seed=2), 60)])
    assert "32 only on the device" in server.log, server.log
    assert counts["misses"] < counts["hits"] / 50, counts
    report(oracle.assert_parity(replies + later))
