"""The server's draws follow transformers' logits and logits processors, through HTTP."""

import json
import shutil

import pytest
import torch
from oracle import Oracle, logits_before
from random_checkpoint import write_random_checkpoint
from replies import ask, ask_together, completion, random_ids, serve
from transformers import (
    LogitsProcessorList,
    MinPLogitsWarper,
    RepetitionPenaltyLogitsProcessor,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)
from variants import VARIANTS, published_config

pytestmark = pytest.mark.xdist_group("sampling")

PROMPT = random_ids(100, seed=0)
STREAMS, DRAWS = 8, 256
# Kolmogorov-Smirnov: 2,048 fair draws are further than this from uniform once in 10,000 times.
MAX_DISTANCE = 0.05
# Two logits this close may change places through rounding.
NEAR_TIE = 0.15
BIASES = {str(token): (3.0 if token % 2 else -100.0) for token in range(0, 1024, 5)}
WARPERS = {
    "temperature": TemperatureLogitsWarper,
    "top_k": TopKLogitsWarper,
    "top_p": TopPLogitsWarper,
    "min_p": MinPLogitsWarper,
}


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    config = published_config(VARIANTS["llama3-untied"])
    return Oracle(write_random_checkpoint(config, tmp_path_factory.mktemp("checkpoint")))


@pytest.fixture(scope="module")
def server(oracle, device):
    with serve(oracle.folder, device) as server:
        yield server


def penalized(oracle, reply, options):
    """Each drawn token's logits. OpenAI's two penalties, which transformers lacks, follow the
    formula in OpenAI's API reference: they count the reply and not the prompt."""
    start = len(reply.prompt_ids)
    scores = logits_before(oracle.fp32, reply.all_ids, start).clone()
    for token, bias in options.get("logit_bias", {}).items():
        scores[:, int(token)] += bias
    if "repetition_penalty" in options:
        penalize = RepetitionPenaltyLogitsProcessor(options["repetition_penalty"])
        ids = torch.tensor([reply.all_ids])
        scores = torch.cat(
            [penalize(ids[:, : start + i], row[None]) for i, row in enumerate(scores)]
        )
    drawn = torch.nn.functional.one_hot(torch.tensor(reply.token_ids), scores.shape[1])
    counts = drawn.cumsum(0) - drawn
    scores -= options.get("frequency_penalty", 0) * counts
    return scores - options.get("presence_penalty", 0) * (counts > 0).float()


def warped(scores, options):
    warpers = [warper(options[name]) for name, warper in WARPERS.items() if name in options]
    return LogitsProcessorList(warpers)(None, scores)


def distance_from_fair(scores, tokens):
    """Lays each row's probabilities end to end, likeliest first, and picks a point within the drawn
    token's share. If the draws follow the rows, the points are uniform."""
    probabilities = scores.softmax(-1)
    own = probabilities.gather(1, tokens)
    jitter = torch.rand(own.shape, generator=torch.Generator().manual_seed(0))
    points = (probabilities * (probabilities > own)).sum(-1, keepdim=True) + jitter * own
    return (points.flatten().sort().values - torch.linspace(0, 1, len(points))).abs().max().item()


def name_options(options):
    return ",".join(name if name == "logit_bias" else f"{name}={options[name]}" for name in options)


@pytest.mark.parametrize(
    "options",
    [
        {"temperature": 0.6},
        {"temperature": 1.5},
        {"top_k": 4},
        {"top_k": 50},
        {"top_p": 0.6},
        {"min_p": 0.1},
        {"temperature": 1.6, "top_k": 30, "top_p": 0.7, "min_p": 0.05},
        {"temperature": 0.8, "top_p": 0.9, "repetition_penalty": 1.4, "logit_bias": BIASES},
    ],
    ids=name_options,
)
def test_draws_follow_the_distribution_of_transformers(server, oracle, options):
    bodies = [completion(PROMPT, DRAWS, seed=i, logprobs=None, **options) for i in range(STREAMS)]
    replies = ask_together(server, bodies)
    scores = torch.cat([penalized(oracle, reply, options) for reply in replies])
    tokens = torch.tensor([reply.token_ids for reply in replies]).view(-1, 1)

    assert distance_from_fair(warped(scores, options), tokens) < MAX_DISTANCE
    assert distance_from_fair(scores, tokens) > MAX_DISTANCE, "the options change too little"
    favoured = scores.scatter_add(1, tokens, torch.full(tokens.shape, NEAR_TIE))
    filtered_out = warped(favoured, options).gather(1, tokens).isinf()
    # Rounding also moves the mass that top_p adds up, and with it now and then the last token kept.
    assert filtered_out.float().mean() <= (0.01 if "top_p" in options else 0)


@pytest.mark.parametrize(
    "options",
    [
        {"repetition_penalty": 1.3},
        {"repetition_penalty": 0.9},
        {"frequency_penalty": 0.4},
        {"presence_penalty": 0.8},
        {"logit_bias": BIASES},
        {
            "repetition_penalty": 1.2,
            "frequency_penalty": 0.5,
            "presence_penalty": -0.7,
            "logit_bias": BIASES,
        },
    ],
    ids=name_options,
)
def test_greedy_takes_the_best_token_after_penalties_and_bias(server, oracle, options):
    reply = ask(server, completion(PROMPT, DRAWS, temperature=0, **options))
    tokens = torch.tensor(reply.token_ids).view(-1, 1)

    def shortfall(scores):
        return (scores.amax(-1, keepdim=True) - scores.gather(1, tokens)).max()

    assert shortfall(penalized(oracle, reply, options)) < NEAR_TIE
    assert shortfall(penalized(oracle, reply, {})) > 2 * NEAR_TIE, "the options change too little"


def test_logprobs_are_those_before_temperature_penalties_and_bias(server, oracle):
    options = {"temperature": 0.5, "top_k": 3, "repetition_penalty": 1.5, "logit_bias": BIASES}
    oracle.assert_parity([ask(server, completion(PROMPT, 64, **options))])


def draw(server, **options):
    """The prompt is shorter than a page, so no cache hit changes the rounding between two calls."""
    return ask(server, completion(PROMPT[:8], 48, **options)).token_ids


def test_a_seed_repeats_its_reply(server):
    assert draw(server, seed=7) == draw(server, seed=7) != draw(server, seed=8)


def test_replies_without_a_seed_differ(server):
    assert draw(server, seed=None) != draw(server, seed=None)


def serve_with(generation_config, oracle, device, tmp_path):
    folder = shutil.copytree(oracle.folder, tmp_path / "model")
    (folder / "generation_config.json").write_text(json.dumps(generation_config))
    return serve(folder, device)


def test_defaults_come_from_the_generation_config(server, oracle, device, tmp_path):
    defaults = {"temperature": 1.6, "top_k": 30, "top_p": 0.8, "min_p": 0.2}
    defaults["repetition_penalty"] = 1.3
    with serve_with(defaults | {"do_sample": True}, oracle, device, tmp_path) as configured:
        assert draw(configured) == draw(server, **defaults) != draw(server)
        overridden = draw(configured, temperature=0.5)
        assert overridden == draw(server, **defaults | {"temperature": 0.5})


def test_each_end_of_sequence_id_of_the_generation_config_ends_the_reply(oracle, device, tmp_path):
    ends = [700, 800]
    with serve_with({"eos_token_id": ends}, oracle, device, tmp_path) as server:
        for end in ends:
            body = completion(PROMPT, 5, logit_bias={str(end): 100})
            stopped = ask(server, body | {"ignore_eos": False})
            assert (stopped.token_ids, stopped.text, stopped.finish_reason) == ([end], "", "stop")
            ignored = ask(server, body)
            assert (ignored.token_ids, ignored.finish_reason) == ([end] * 5, "length")
