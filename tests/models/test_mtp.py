"""The MTP layer's own logits agree with transformers. A fault there would only slow replies."""

import copy

import pytest
import quantisers
import torch
from checkpoints import make_oracle
from command import run
from draft_probe import ours_in, probe
from mtp import add_mtp, draft_logits
from oracle import Errors
from replies import random_ids, serve


def logprobs_of(model, layer, prompts, answers):
    rows = []
    for prompt, (reply, _, rounds) in zip(prompts, answers, strict=True):
        ids = prompt + reply
        with torch.inference_mode():
            hidden = model.model(torch.tensor([ids]), use_cache=False).last_hidden_state
        for position, logits in rounds:
            drafts = torch.tensor(logits).argmax(-1).tolist()[:-1]
            rows.append(draft_logits(model, layer, hidden, ids[:position], drafts))
    return torch.cat(rows).log_softmax(-1)


@pytest.mark.parametrize(
    ("name", "quantiser"),
    [
        ("qwen3.5", None),
        ("modelopt-mixed-moe", None),
        ("qwen-fp8", quantisers.qwen_fp8),
        ("qwen3-next", None),
    ],
)
def test_drafts_agree_after_a_prompt_and_after_hits(name, quantiser, device, tmp_path, report):
    oracle = make_oracle(name, tmp_path)
    layer = add_mtp(oracle.fp32, tmp_path, quantiser)
    first = random_ids(70, seed=1)
    # Each hit is followed by another token than the one that was there, and the first comes again.
    prompts = [first, first[:64] + [7], random_ids(2, seed=2), first[:64] + [9, 9, 5], first]
    answers = probe(tmp_path, device, prompts)
    assert [cached for _, cached, _ in answers] == [0, 64, 0, 64, 64]

    truth = logprobs_of(oracle.fp32, layer, prompts, answers)
    rounded = logprobs_of(oracle.bf16, copy.deepcopy(layer).bfloat16(), prompts, answers)
    ours, yardstick = Errors.between(ours_in(answers), truth), Errors.between(rounded, truth)
    report(f"{len(truth)} drafts; ours: {ours}; yardstick: {yardstick}")
    assert ours.within_bound_of(yardstick), f"{ours}; {yardstick}"


@pytest.mark.parametrize(
    ("name", "sizes", "slots"),
    [("qwen3.5", {"vocab_size": 65536}, []), ("qwen3.5-moe", {}, [16])],
    ids=["large head", "offloaded experts"],
)
def test_four_bits_keep_the_drafts_close(name, sizes, slots, device, tmp_path, report):
    oracle = make_oracle(name, tmp_path, **sizes)
    layer = add_mtp(oracle.fp32, tmp_path)
    prompts = [random_ids(20, seed=1)]
    answers = probe(tmp_path, device, prompts, *slots)
    truth = logprobs_of(oracle.fp32, layer, prompts, answers)
    share = float((ours_in(answers) - truth).std() / truth.std())
    report(f"the error is {share:.3f} of the logits' deviation")
    # Sixteen steps over 5.2 deviations leave an error of a tenth of one.
    assert 0.02 < share < 0.13


def test_a_damaged_layer_is_left_out_unless_it_is_asked_for(cpu_only, tmp_path):
    folder = make_oracle("qwen-fp8", tmp_path).folder
    with serve(folder, "cpu") as server:
        assert server.request("/v1/stats")[1]["speculation"]["mtp"] is None
    assert "the MTP layer is left out" in server.log and "mtp.fc.weight" in server.log
    result = run("check", folder, "--device", "cpu", "--speculation", "mtp")
    assert result.returncode != 0 and "mtp.fc.weight" in result.stdout + result.stderr


def test_a_model_without_the_layer_refuses_the_flag(cpu_only, tiny_model):
    result = run("check", tiny_model, "--device", "cpu", "--speculation", "mtp")
    assert result.returncode != 0 and "has none" in result.stdout + result.stderr
