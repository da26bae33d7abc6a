"""What the frontend sends, holds and reports when workers die. The test plays those workers."""

import anthropic
import openai
import pytest

from .stage import (
    CHAT,
    COMPLETIONS,
    HELLO,
    PATIENCE,
    Stage,
    accepted,
    as_dict,
    delta,
    failure,
    finished,
    parts,
    wait_for,
)

WHOLE, STREAMED = {"messages": HELLO}, {"messages": HELLO, "stream": True}


def wait_until_open(stage, count):
    connection = stage.connect()
    wait_for(lambda: connection.ask("/health").reply()[1]["open_requests"] == count)


def crash(stage, generates, worker="scheduler0"):
    """Kills a worker that has just these requests, and replaces it."""
    stage.kill(worker)
    assert {stage.next_cancel() for _ in generates} == {g.request_id for g in generates}
    stage.announce()


def start_prompts(stage, prompts):
    connections, generates = {}, []
    for prompt in prompts:
        connections[prompt] = stage.ask(COMPLETIONS, {"prompt": prompt})
        generates.append(stage.next_generate())
    return connections, generates


def make_suspects(stage, generates):
    crash(stage, generates)
    generates = [stage.next_generate() for _ in generates]
    assert not any(generate.resume.alone for generate in generates)
    crash(stage, generates)


@pytest.mark.parametrize("worker", ["tokenizer0", "scheduler0"])
def test_a_reply_goes_on_after_its_last_token_with_its_seed_and_counts(stage, worker):
    body = {"prompt": "P", "echo": True, "stream": True, "stream_options": {"include_usage": True}}
    connection = stage.ask(COMPLETIONS, body)
    first = stage.next_generate()
    stage.emit(
        first,
        accepted(40, seed=77),
        {"echo": {"text": "P"}},
        delta("a", token_ids=[1], cached_tokens=16),
        delta("", token_ids=[2, 3]),
    )
    crash(stage, [first], worker)
    second = stage.next_generate()
    assert second.request_id != first.request_id and second.sampling.seed == 77
    assert as_dict(second.resume) == {"token_ids": [1, 2, 3], "echoed": True}
    stage.emit(first, delta("stale", token_ids=[9]), finished())
    stage.emit(second, accepted(40), delta("b", token_ids=[4], cached_tokens=32))

    crash(stage, [second], worker)
    third = stage.next_generate()
    assert as_dict(third.resume) == {"token_ids": [1, 2, 3, 4], "echoed": True}
    stage.emit(third, accepted(40), delta("c", token_ids=[5]), finished(5, cached_tokens=32))
    *chunks, last = connection.chunks()
    assert "".join(chunk["choices"][0]["text"] for chunk in chunks) == "Pabc"
    assert (last["usage"]["prompt_tokens"], last["usage"]["completion_tokens"]) == (40, 5)
    assert last["usage"]["prompt_tokens_details"]["cached_tokens"] == 16


def test_a_tokenizers_death_moves_only_its_own_requests(make_stage):
    stage = make_stage(num_tokenizers=2)
    moved = stage.ask(CHAT, WHOLE)
    lost = stage.next_generate(0)
    spared = stage.ask(CHAT, WHOLE)
    kept = stage.next_generate(1)
    stage.kill("tokenizer0")
    assert stage.next_cancel(0) == lost.request_id
    for generate in [stage.next_generate(1), kept]:
        stage.emit(generate, accepted(), finished())
    assert moved.reply()[0] == spared.reply()[0] == 200


def test_ranks_that_restart_together_are_one_crash_and_all_are_awaited(make_stage):
    stage = make_stage(num_ranks=2)
    stage.ask(CHAT, WHOLE)
    first = stage.next_generate()
    stage.kill("scheduler1")
    assert stage.next_cancel() == first.request_id
    stage.announce({"scheduler0": 1, "scheduler1": 1})
    stage.announce({"scheduler0": 1})
    assert stage.is_quiet()
    stage.announce()
    assert not stage.next_generate().resume.alone


def test_a_request_that_arrives_in_a_restart_waits_and_may_leave(stage):
    stage.kill("scheduler0")
    wait_for(lambda: stage.ask("/health").reply()[0] == 503)
    leaving = stage.ask(COMPLETIONS, {"prompt": "leaves"})
    staying = stage.ask(COMPLETIONS, {"prompt": "stays"})
    wait_until_open(stage, 2)
    leaving.close()
    wait_until_open(stage, 1)
    stage.announce()
    generate = stage.next_generate()
    assert generate.text == "stays" and not generate.HasField("resume")
    stage.emit(generate, accepted(), finished())
    assert staying.reply()[0] == 200


@pytest.mark.parametrize(
    ("path", "body", "ending"),
    [
        (CHAT, STREAMED, b"[DONE]"),
        ("/v1/messages", STREAMED | {"max_tokens": 5}, b"event: message_stop"),
        ("/v1/responses", {"input": "Hello", "stream": True}, b"event: response.completed"),
        ("/generate", {"prompt": "Hello"}, b"[DONE]"),
    ],
)
def test_a_stream_that_was_not_yet_accepted_gets_keep_alives(make_stage, path, body, ending):
    stage = make_stage(keep_alive_seconds=0.02)
    connection = stage.ask(path, body)
    first = stage.next_generate()
    stage.kill("tokenizer0")
    assert stage.next_cancel() == first.request_id
    response = connection.response()
    assert response.status == 200 and b": keep-alive\n" in iter(response.readline, b"")
    stage.announce()
    stage.emit(stage.next_generate(), accepted(), parts("hi", text="hi"), finished())
    rest = response.read()
    assert b'"hi"' in rest and ending in rest
    assert b"HTTP/1.1" not in rest and b"response.created" not in rest


def test_a_refusal_after_such_a_wait_is_the_streams_error(make_stage):
    stage = make_stage(keep_alive_seconds=0.02)
    stage.kill("scheduler0")
    wait_for(lambda: stage.ask("/health").reply()[0] == 503)
    url = f"http://127.0.0.1:{stage.port}"
    with anthropic.Anthropic(base_url=url, api_key="unused", timeout=PATIENCE) as client:
        stream = client.messages.create(model="m", max_tokens=5, messages=HELLO, stream=True)
        stage.announce()
        stage.emit(stage.next_generate(), failure("INVALID_REQUEST", "no such role"))
        with pytest.raises(anthropic.APIStatusError, match="no such role"):
            list(stream)


def test_a_request_that_crashes_alone_fails_and_the_sdk_does_not_repeat_it(stage, background):
    client = stage.client.with_options(max_retries=2)
    reply = background.submit(client.completions.create, model="org/test", prompt="poison")
    make_suspects(stage, [stage.next_generate()])
    trial = stage.next_generate()
    assert trial.resume.alone
    crash(stage, [trial])
    with pytest.raises(openai.InternalServerError, match="scheduler died.* alone") as caught:
        reply.result(PATIENCE)
    assert caught.value.code == "request_crashed_worker" and stage.is_quiet()


def test_a_token_between_crashes_clears_a_request(stage):
    connection = stage.ask(COMPLETIONS, {"prompt": "unlucky"})
    for token in range(10):
        generate = stage.next_generate()
        assert not generate.resume.alone
        stage.emit(generate, accepted(), delta("a", token_ids=[token]))
        crash(stage, [generate])
    stage.emit(stage.next_generate(), accepted(), finished(10))
    assert connection.reply()[1]["choices"][0]["text"] == "a" * 10


@pytest.mark.parametrize("place", [0, 13, 31])
def test_one_poison_request_among_32_fails_no_other(stage, place):
    prompts = [f"innocent {i}" for i in range(31)]
    prompts.insert(place, "poison")
    connections, generates = start_prompts(stage, prompts)
    make_suspects(stage, generates)
    connections["late"] = stage.ask(COMPLETIONS, {"prompt": "late"})
    wait_until_open(stage, 33)

    running, crashes = [], 2
    while len(running) < 32:
        generate = stage.next_generate()
        running.append(generate)
        if generate.text == "poison":
            assert generate.resume.alone and stage.is_quiet()
            crash(stage, running)
            running, crashes = [], crashes + 1
        else:
            stage.emit(generate, accepted(), delta("a", token_ids=[1]))
    for generate in running:
        stage.emit(generate, finished())
    assert crashes == (3 if place == 0 else 4)
    statuses = {prompt: connection.reply()[0] for prompt, connection in connections.items()}
    assert statuses == dict.fromkeys(connections, 200) | {"poison": 500}


def test_a_suspect_is_not_blamed_for_one_that_crashes_just_after_its_token(stage):
    connections, generates = start_prompts(stage, ["poison", "innocent"])
    make_suspects(stage, generates)
    poison = stage.next_generate()
    stage.emit(poison, accepted(), delta("a", token_ids=[1]))
    crash(stage, [poison, stage.next_generate()])
    trial = stage.next_generate()
    assert (trial.text, trial.resume.alone) == ("innocent", True) and stage.is_quiet()
    stage.emit(trial, accepted(), delta("a", token_ids=[1]), finished())
    assert connections["innocent"].reply()[0] == 200


def test_a_suspect_that_leaves_gives_way_to_the_next(stage):
    connections, generates = start_prompts(stage, ["first", "second"])
    make_suspects(stage, generates)
    trial = stage.next_generate()
    connections["first"].close()
    assert stage.next_cancel() == trial.request_id
    assert stage.next_generate().text == "second"


def test_a_request_that_kills_tokenizers_is_tried_on_a_new_one(make_stage):
    stage = make_stage(num_tokenizers=2)
    connection = stage.ask(COMPLETIONS, {"prompt": "poison"})
    for tokenizer, alone in [(0, False), (1, False), (0, True)]:
        generate = stage.next_generate(tokenizer)
        assert generate.resume.alone == alone
        stage.kill(f"tokenizer{tokenizer}")
        assert stage.next_cancel(tokenizer) == generate.request_id
        stage.announce()
    status, reply = connection.reply()
    assert status == 500 and "tokenizer worker died" in reply["error"]["message"]


def test_a_drain_waits_for_a_reply_that_a_restart_holds(stage):
    connection = stage.ask(CHAT, WHOLE)
    first = stage.next_generate()
    stage.announce({"scheduler0": 1}, draining=True)
    assert stage.next_cancel() == first.request_id
    stage.announce(draining=True)
    stage.emit(stage.next_generate(), accepted(), finished())
    assert connection.reply()[0] == 200 and stage.frontend.wait(PATIENCE) == 0


def test_a_new_frontend_refuses_nobody_for_want_of_a_status():
    with Stage(incarnation=1) as stage:
        connection = stage.ask(CHAT, WHOLE)
        assert stage.is_quiet()
        stage.announce({"scheduler0": 1}, was_ready=True)
        wait_until_open(stage, 1)
        stage.announce()
        stage.emit(stage.next_generate(), accepted(), finished())
        assert connection.reply()[0] == 200
