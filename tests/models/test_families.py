"""Small random checkpoints of every family agree with transformers, through HTTP."""

import pytest
from oracle import Errors, Oracle, logits_before
from random_checkpoint import build_model, write_random_checkpoint
from replies import PAGE_TOKENS, ask, ask_together, completion, preemptions, random_ids, serve
from variants import VARIANTS, published_config

# Not a whole number of pages, so that chunks start and end inside one.
CHUNK_TOKENS = 150


@pytest.fixture(
    scope="module",
    params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in VARIANTS],
)
def variant(request):
    return VARIANTS[request.param]


@pytest.fixture(scope="module")
def oracle(variant, tmp_path_factory):
    folder = tmp_path_factory.mktemp("checkpoint")
    return Oracle(write_random_checkpoint(published_config(variant), folder, variant.sharded))


@pytest.fixture(scope="module")
def server(oracle, device):
    flags = ["--max-prefill-length", CHUNK_TOKENS]
    with serve(oracle.folder, device, *flags, kv_cache_tokens=768) as server:
        yield server


def test_the_bound_exposes_a_misread_config(variant, oracle):
    misread = build_model(published_config(variant) | variant.misreading)
    misread.load_state_dict(oracle.fp32.state_dict(), strict=False)
    ids = random_ids(400, seed=0)
    wrong, fp32, bf16 = (
        logits_before(model, ids, 1).log_softmax(-1)[range(len(ids) - 1), ids[1:]]
        for model in (misread, oracle.fp32, oracle.bf16)
    )
    assert not Errors.between(wrong, fp32).within_bound_of(Errors.between(bf16, fp32))


def test_echo_scores_a_prompt_of_several_chunks(server, oracle, report):
    reply = ask(server, completion(random_ids(3 * CHUNK_TOKENS + 7, seed=1), 8, echo=True))
    report(oracle.assert_parity([reply]))


def test_three_cached_turns_agree(server, oracle, report):
    history, replies = [], []
    for turn, added in enumerate([CHUNK_TOKENS + 21, 5, 70]):
        reply = ask(server, completion(history + random_ids(added, seed=10 + turn), 40))
        # The last token of a reply is never fed to the model, and only whole pages are shared.
        assert len(history) - PAGE_TOKENS <= reply.cached_tokens <= len(history)
        history = reply.all_ids
        replies.append(reply)
    report(oracle.assert_parity(replies))


def test_concurrent_requests_agree_across_preemption(server, oracle, report):
    shared = random_ids(40, seed=20)
    prompts = [random_ids(length, seed=20 + length) for length in (1, 15, 16, 17, CHUNK_TOKENS + 1)]
    prompts += [shared + random_ids(length, seed=20 + length) for length in (3, 30)]
    before = preemptions(server)
    replies = ask_together(server, [completion(p, 200, seed=i) for i, p in enumerate(prompts)])
    assert [len(reply.token_ids) for reply in replies] == [200] * len(prompts)
    report(oracle.assert_parity(replies))
    assert preemptions(server) > before
