"""A model that has really learned something writes the same greedy text as transformers."""

import pytest
import torch
from oracle import Oracle
from random_checkpoint import save_checkpoint
from replies import ask, ask_together, completion, serve
from trained_llama import bigram_loss, draw_windows, read_corpus, train

pytestmark = pytest.mark.xdist_group("trained-model")


@pytest.fixture(scope="module")
def corpus():
    torch.manual_seed(0)
    return read_corpus()


@pytest.fixture(scope="module")
def oracle(request, corpus, device, tmp_path_factory):
    if device == "cpu" and not request.config.getoption("--train"):
        pytest.skip("training takes minutes on a CPU: pass --train or --device cuda")
    model = train(corpus, device).to(torch.bfloat16)
    return Oracle(save_checkpoint(model, tmp_path_factory.mktemp("checkpoint")))


def test_the_model_predicts_unseen_text_better_than_a_bigram_table(oracle, corpus, report):
    windows = draw_windows(corpus.held_out, 64)
    with torch.inference_mode():
        loss = oracle.fp32(windows, labels=windows).loss.item()
    baseline = bigram_loss(corpus, windows)
    assert loss < 0.85 * baseline
    report(f"{loss:.2f} nats a byte, against {baseline:.2f}")


def test_greedy_text_is_that_of_transformers(oracle, corpus, device, report):
    prompts = [oracle.tokenizer.decode(ids) for ids in draw_windows(corpus.held_out, 12, 48)]
    bodies = [completion(prompt, 64, temperature=0) for prompt in prompts]
    with serve(oracle.folder, device) as server:
        replies = [ask(server, body) for body in bodies[:4]] + ask_together(server, bodies[4:])
    assert len({reply.text for reply in replies}) >= len(replies) / 2, "the prompts do not matter"
    report(oracle.assert_greedy(replies, 64))
    report(f"{prompts[0]!r} goes on {replies[0].text!r}")
