"""A downloaded chat model agrees with transformers, through HTTP."""

import pytest
from oracle import Oracle
from replies import PAGE_TOKENS, ask, ask_together, chat, completion, serve
from rounding import fp8_kv_cache

pytestmark = pytest.mark.xdist_group("real-model")

QUESTIONS = [
    "What is the capital of France?",
    "Write a Python function that reverses a string.",
    "Why is the sky blue?",
    "Translate into German: the café is open. 🙂",
]


@pytest.fixture(scope="module")
def oracle(real_model):
    return Oracle(real_model)


@pytest.fixture(scope="module")
def server(real_model, device):
    with serve(real_model, device, "--max-prefill-length", 40) as server:
        yield server


def user(content):
    return {"role": "user", "content": content}


def test_three_cached_turns_agree(server, oracle, report):
    messages, replies = [{"role": "system", "content": "You are a patient teacher."}], []
    for question in ["How does a lock on a canal work?", "Who invented it?", "And when?"]:
        messages.append(user(question))
        reply = ask(server, chat(messages, 24, temperature=0.7))
        expected = oracle.tokenizer.apply_chat_template(messages, add_generation_prompt=True)
        assert reply.prompt_ids == expected["input_ids"]
        # The last reply's text may tokenize otherwise than it was written, but its prompt may not.
        known = len(replies[-1].prompt_ids) if replies else 0
        assert known // PAGE_TOKENS * PAGE_TOKENS <= reply.cached_tokens < len(reply.prompt_ids)
        messages.append({"role": "assistant", "content": reply.text})
        replies.append(reply)
    assert replies[-1].cached_tokens > replies[-2].cached_tokens > 0
    report(oracle.assert_parity(replies))


def test_concurrent_requests_agree(server, oracle, report):
    bodies = [chat([user(question)], 20, temperature=1.0) for question in QUESTIONS]
    bodies.append(completion("A sluice is a gate that controls the flow of water.", 8, echo=True))
    report(oracle.assert_parity(ask_together(server, bodies)))


def test_an_fp8_kv_cache_agrees_with_its_rounding_simulated(oracle, device, report):
    bodies = [chat([user(question)], 40, temperature=1.0) for question in QUESTIONS]
    with serve(oracle.folder, device, "--kv-cache-dtype", "fp8") as server:
        report(oracle.assert_parity(ask_together(server, bodies), fp8_kv_cache))


def test_greedy_text_is_that_of_transformers(server, oracle, report):
    replies = [ask(server, chat([user(question)], 32, temperature=0)) for question in QUESTIONS]
    assert "Paris" in replies[0].text
    assert replies[0].finish_reason == "stop"
    report(oracle.assert_greedy(replies, 32))
