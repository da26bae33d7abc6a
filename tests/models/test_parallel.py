"""A model that is divided among ranks agrees with transformers."""

import re
from pathlib import Path

import pytest
from checkpoints import make_oracle
from command import facts, in_bytes, run
from offloading import exercise, moe_oracle, pools, rebuild, serve_experts
from random_checkpoint import write_random_checkpoint
from replies import PAGE_TOKENS, ask, ask_together, completion, random_ids, rank_flags, serve
from variants import VARIANTS, published_config

HEADS = {"num_attention_heads": 4, "linear_num_key_heads": 2, "linear_num_value_heads": 4}
# Five blocks of 128, so that the ranks' parts differ.
UNEVEN = {"intermediate_size": 640, "moe_intermediate_size": 640, "num_experts": 12}
UNEVEN_SHARED = UNEVEN | {"shared_expert_intermediate_size": 640}
# The checkpoint, the sizes that go over its own, and each number of ranks. "e" has whole experts.
CASES = [
    ("llama-biases", {}, ["2", "4"]),
    ("llama-odd-sizes", {"tie_word_embeddings": True}, ["3"]),
    ("qwen3-moe", {}, ["2", "4e"]),
    ("qwen3.5-moe-odd-sizes", {}, ["4", "2e"]),
    ("gpt-oss", {}, ["2"]),
    ("mxfp4", {}, ["4", "2e"]),
    ("qwen-fp8", HEADS | UNEVEN, ["2", "4"]),
    ("modelopt-mixed-moe", HEADS | UNEVEN_SHARED, ["4", "4e"]),
    ("compressed-mixed-moe", HEADS | UNEVEN_SHARED, ["2"]),
    ("mixed-everywhere", {"moe_intermediate_size": 256}, ["2"]),
    ("unfusable", {}, ["2e"]),
    ("awq-next", HEADS | UNEVEN_SHARED, ["4", "2e"]),
    # Granite's gated norm spans all ranks, and with four so does each of Nemotron's two groups.
    ("granite-moe", {}, ["2", "4e"]),
    ("nemotron-h-odd-options", {}, ["2", "4"]),
    ("compressed-int4-nemotron", {}, ["2"]),
    ("gptq-jamba", {"num_attention_heads": 2, "intermediate_size": 256}, ["2", "2e"]),
]


def converse(server):
    """A scored prompt of several steps, a turn that hits the cache, and a batch."""
    first = ask(server, completion(random_ids(90, seed=1), 8, echo=True))
    second = ask(server, completion(first.all_ids + random_ids(20, seed=2), 8))
    assert second.cached_tokens >= len(first.all_ids) - PAGE_TOKENS
    crowd = [completion(random_ids(1 + 9 * i, seed=i), 8, seed=i) for i in range(5)]
    return [first, second, *ask_together(server, crowd)]


@pytest.mark.parametrize(("name", "sizes", "divisions"), CASES, ids=[case[0] for case in CASES])
def test_ranks_agree(name, sizes, divisions, device, tmp_path, report):
    oracle = make_oracle(name, tmp_path, **sizes)
    for ranks in divisions:
        flags = ["--max-running-requests", 48, *rank_flags(ranks, device)]
        with serve(oracle.folder, device, *flags) as server:
            replies = converse(server)
        assert ("kept as BF16" in server.log) == (name == "unfusable"), server.log
        report(f"{ranks}: {oracle.assert_parity(replies)}")


@pytest.mark.parametrize(
    ("ranks", "strategy"), [("2", "offload"), ("2", "cpu"), ("2e", "offload"), ("4e", "cpu")]
)
def test_ranks_agree_through_expert_caches(ranks, strategy, device, tmp_path, report):
    sizes = {"moe_intermediate_size": 384, "shared_expert_intermediate_size": 384}
    oracle = moe_oracle("nvfp4", tmp_path, **HEADS, **sizes, num_hidden_layers=2)
    flags = ["--moe-strategy", strategy, "--moe-cache-rate", 0.5, "--max-running-requests", 24]
    with serve_experts(oracle, device, *flags, *rank_flags(ranks, device)) as server:
        replies, counts = exercise(server, seed=1)
        rebuild(server, moe_cache_size=pools(server)["experts"]["min"])
        replies.append(ask(server, completion(random_ids(30, seed=5), 8)))
    assert counts["decode"]["fetches" if strategy == "offload" else "computed_on_cpu"] > 0
    assert counts["decode"]["hits"] > 0
    report(oracle.assert_parity(replies))


def test_penalties_and_seeds_are_those_of_one_rank(cpu_only, tmp_path):
    oracle = make_oracle("llama-biases", tmp_path)
    body = completion(random_ids(9, seed=3), 24, seed=7, presence_penalty=2, logit_bias={"5": 4})
    replies = []
    for ranks in "12":
        with serve(oracle.folder, "cpu", *rank_flags(ranks, "cpu")) as server:
            replies.append(ask(server, body).token_ids)
    assert replies[0] == replies[1]


def test_shortlists_draw_what_whole_rows_do(device, tmp_path):
    """A request for log-probabilities needs the whole rows."""
    oracle = make_oracle("llama-biases", tmp_path, vocab_size=2048)
    samplings = [
        {"temperature": 0},
        {"temperature": 3},
        {"top_k": 64, "top_p": 0.9, "temperature": 3},
    ]
    samplings += [{"top_p": 0.99, "temperature": 5}, {"top_k": 500, "temperature": 5}]
    with serve(oracle.folder, device, *rank_flags("2", device)) as server:
        for sampling in samplings:
            body = {"prompt": random_ids(9, seed=3), "max_tokens": 40, "seed": 7, **sampling}
            body |= {"ignore_eos": True, "return_token_ids": True}
            short, whole = (
                server.request("/v1/completions", body | extra)[1]["choices"][0]["token_ids"]
                for extra in ({}, {"logprobs": 0})
            )
            assert short == whole, sampling


def bytes_read(pid):
    return int(re.search(r"rchar: (\d+)", Path(f"/proc/{pid}/io").read_text())[1])


def test_each_rank_reads_and_keeps_only_its_part(cpu_only, tmp_path):
    """Rows so short that a page of the file holds parts of both would be read by both."""
    sizes = {"hidden_size": 1024, "intermediate_size": 4096, "num_attention_heads": 16}
    config = published_config(VARIANTS["llama-biases"]) | sizes | {"num_hidden_layers": 1}
    folder = write_random_checkpoint(config, tmp_path)
    whole = (folder / "model.safetensors").stat().st_size
    with serve(folder, "cpu", "--tp-size", 2) as server:
        workers = server.request("/health")[1]["workers"]
        read = [bytes_read(worker["pid"]) for worker in workers if worker["role"] == "scheduler"]
    assert len(read) == 2
    assert all(0.45 * whole < each < 0.58 * whole for each in read), (read, whole)
    [weights] = facts(run("check", folder, "--device", "cpu", "--tp-size", 2), "weights")
    assert in_bytes(weights) == pytest.approx(whole / 2, rel=0.02)


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [
        ("llama-biases", 3, "it has 4 attention heads. It can be 1, 2, 4"),
        ("qwen-fp8-moe", 2, "of 128. It can be 1, or with --enable-expert-parallel 1, 2, 4"),
    ],
)
def test_a_size_that_does_not_divide_is_refused_with_those_that_do(
    name, size, message, cpu_only, tmp_path
):
    folder = make_oracle(name, tmp_path).folder
    for command in (["check"], ["serve", "--port", 0]):
        result = run(*command, folder, "--device", "cpu", "--tp-size", size)
        assert result.returncode == 1
        assert f"--tp-size {size} does not divide the model" in result.stderr
        assert result.stderr.rstrip().endswith(message)
