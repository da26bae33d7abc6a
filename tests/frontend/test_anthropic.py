"""Messages as the official client sees them. It checks every reply and event against its types."""

import json

import anthropic
import pytest
from scripted_model import ScriptedModel, call, think

from .stage import HELLO, MODEL, PATIENCE, accepted, failure, finished, parts

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
TOOLS = [{"name": "weather", "description": "Tells it.", "input_schema": SCHEMA}]
BASE = {"model": "claude-anything", "max_tokens": 500, "messages": HELLO}


def connect(stage):
    client = anthropic.Anthropic(
        base_url=f"http://127.0.0.1:{stage.port}",
        api_key="unused",
        max_retries=0,
        timeout=PATIENCE,
        _strict_response_validation=True,
    )
    return stage.enter_context(client).messages


@pytest.fixture(params=["whole", "streamed"])
def create(request):
    """Asks for a message. A stream is put together by the client."""

    def whole(client, **fields):
        return client.create(**BASE | fields)

    def streamed(client, **fields):
        with client.stream(**BASE | fields) as stream:
            return stream.get_final_message()

    return whole if request.param == "whole" else streamed


def contents(message):
    keys = {"text": "text", "thinking": "thinking", "tool_use": "input"}
    return [(block.type, getattr(block, keys[block.type])) for block in message.content]


def test_a_tool_loop_ends_and_its_second_prompt_extends_the_first(scripted, create):
    client = connect(scripted.stage)
    calls = call("weather", city="Oslo") + call("weather", city="Bodo")
    scripted.say(think("Two cities.") + "Looking." + calls, "Rain and snow.")
    first = create(client, tools=TOOLS, thinking={"type": "enabled", "budget_tokens": 1024})
    assert contents(first) == [
        ("thinking", "Two cities."),
        ("text", "Looking."),
        ("tool_use", {"city": "Oslo"}),
        ("tool_use", {"city": "Bodo"}),
    ]
    thought, _, oslo, bodo = first.content
    assert (first.stop_reason, oslo.name) == ("tool_use", "weather")
    assert thought.signature
    assert oslo.id != bodo.id
    assert 0 < first.usage.output_tokens_details.thinking_tokens < first.usage.output_tokens

    results = [
        {"type": "tool_result", "tool_use_id": block.id, "content": content}
        for block, content in [(oslo, "rain"), (bodo, "snow")]
    ]
    history = [*HELLO, first.to_param(), {"role": "user", "content": results}]
    second = create(client, tools=TOOLS, messages=history)
    assert (contents(second), second.stop_reason) == ([("text", "Rain and snow.")], "end_turn")
    assert '"name": "weather"' in scripted.prompts[0]
    assert scripted.prompts[1] == (
        f"{scripted.prompts[0]}{think('Two cities.')}Looking.{calls}<|im_end|>\n"
        "<|im_start|>tool\nrain<|im_end|>\n<|im_start|>tool\nsnow<|im_end|>\n<|im_start|>assistant\n"
    )


def test_each_block_has_its_own_index_start_and_stop(scripted):
    scripted.say(think("Hm.") + "So." + call("weather", city="A") + call("weather", city="B"))
    outline = []
    for event in connect(scripted.stage).create(**BASE, tools=TOOLS, stream=True):
        inner = getattr(event, "content_block", None) or getattr(event, "delta", None)
        line = (event.type, getattr(event, "index", None), getattr(inner, "type", None))
        if line not in outline[-1:]:
            outline.append(line)

    def block(index, type_, *deltas):
        middle = [("content_block_delta", index, delta) for delta in deltas]
        return [("content_block_start", index, type_), *middle, ("content_block_stop", index, None)]

    assert outline == [
        ("message_start", None, None),
        *block(0, "thinking", "thinking_delta", "signature_delta"),
        *block(1, "text", "text_delta"),
        *block(2, "tool_use", "input_json_delta"),
        *block(3, "tool_use", "input_json_delta"),
        ("message_delta", None, None),
        ("message_stop", None, None),
    ]


def test_a_changing_billing_header_hits_the_cache_and_the_hit_is_not_input(scripted, create):
    client = connect(scripted.stage)
    usages = []
    for nonce in ["1a", "2b"]:
        system = [f"x-anthropic-billing-header: cc_version=2; cch={nonce};", "Be brief. " * 9]
        usages.append(create(client, system=[{"type": "text", "text": t} for t in system]).usage)
    assert scripted.prompts[0] == scripted.prompts[1]
    assert scripted.prompts[0].startswith("<|im_start|>system\nBe brief.")
    length = len(scripted.submits[0].prompt_ids)
    hit = (length - 1) // 16 * 16
    counts = [(u.input_tokens, u.cache_read_input_tokens) for u in usages]
    assert counts == [(length, 0), (length - hit, hit)]


def test_a_system_message_that_the_template_forbids_is_folded_in_place(
    make_stage, agent_model, tmp_path, create
):
    for file in agent_model.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes())
    template = tmp_path / "chat_template.jinja"
    template.write_text(
        "{% for m in messages[1:] %}{% if m.role == 'system' %}"
        "{{ raise_exception('System message must be at the beginning.') }}"
        "{% endif %}{% endfor %}" + template.read_text()
    )
    turns = [("assistant", "Hi"), ("user", "More"), ("system", "Be brief.")]
    history = [*HELLO, *({"role": role, "content": text} for role, text in turns)]
    with ScriptedModel(make_stage(model=tmp_path), tmp_path) as model:
        client = connect(model.stage)
        create(client, system="Rules.")
        create(client, system="Rules.", messages=history)
    first, second = model.prompts
    assert second.startswith(first)
    assert "Be brief." in second.rpartition("<|im_start|>user")[2]


@pytest.mark.parametrize(("asked", "named"), [("claude-anything", "claude-anything"), ("", MODEL)])
def test_a_reply_names_the_model_that_was_asked_for(scripted, create, asked, named):
    assert create(connect(scripted.stage), model=asked).model == named


def test_a_stop_sequence_is_named(scripted, create):
    scripted.say("one, two, three")
    message = create(connect(scripted.stage), stop_sequences=["four", ", th"])
    assert contents(message) == [("text", "one, two")]
    assert (message.stop_reason, message.stop_sequence) == ("stop_sequence", ", th")


def test_a_prefill_is_continued_and_not_repeated(scripted, create):
    scripted.say("B)")
    history = [*HELLO, {"role": "assistant", "content": "It is ("}]
    assert contents(create(connect(scripted.stage), messages=history)) == [("text", "B)")]
    assert scripted.prompts[0].endswith("<|im_start|>assistant\nIt is (")


def test_max_tokens_inside_a_call_leaves_no_markup(scripted, create):
    reply = call("weather", days=2, city="Oslo")
    scripted.say(reply)
    limit = len(scripted.tokenize(reply[: reply.index("slo")]))
    message = create(connect(scripted.stage), tools=TOOLS, max_tokens=limit)
    assert (contents(message), message.stop_reason) == ([("tool_use", {"days": 2})], "max_tokens")


def test_the_count_is_the_length_of_the_prompt(scripted):
    client = connect(scripted.stage)
    fields = {"system": "Rules.", "tools": TOOLS, "thinking": {"type": "disabled"}}
    count = client.count_tokens(model="any", messages=HELLO, **fields)
    client.create(**BASE, **fields)
    (submit,) = scripted.submits
    assert count.input_tokens == len(submit.prompt_ids)


@pytest.mark.parametrize("length", [2048, 5000], ids=["past the cache", "past the model"])
def test_a_long_prompt_is_refused_in_the_words_that_clients_compact_on(
    make_stage, agent_model, create, length
):
    client = connect(make_stage(model=agent_model, max_context=2048))

    def count(text):
        messages = [{"role": "user", "content": text}]
        return messages, client.count_tokens(model="any", messages=messages).input_tokens

    messages, counted = count("x" * (length + 1 - count("x")[1]))
    assert counted == length
    with pytest.raises(anthropic.BadRequestError) as caught:
        create(client, messages=messages)
    words = f"prompt is too long: {length} tokens > 2047 maximum"
    assert caught.value.body["error"] == {"type": "invalid_request_error", "message": words}


def test_arguments_cut_anywhere_give_the_input_that_the_client_makes_of_the_stream(
    stage, background
):
    client = connect(stage)
    whole = json.dumps({"a": 'x,"}\\', "b": [12, {"c": None, "d": []}, "["], "e": {"f": True}})
    for end in range(1, len(whole) + 1):
        events = [accepted(), parts({"tool_name": "f"}, {"arguments": whole[:end]}), finished()]
        pending = background.submit(client.create, **BASE)
        stage.emit(stage.next_generate(), *events)
        unstreamed = pending.result()
        pending = background.submit(lambda: client.stream(**BASE).__enter__().get_final_message())
        stage.emit(stage.next_generate(), *events)
        assert contents(unstreamed) == contents(pending.result()), whole[:end]


@pytest.mark.parametrize(
    ("end", "reason"),
    [
        (finished(1), "end_turn"),
        (finished(500, "LENGTH"), "max_tokens"),
        (finished(499, "LENGTH"), "model_context_window_exceeded"),
    ],
)
def test_an_empty_reply_has_no_block_and_says_why_it_ended(stage, background, create, end, reason):
    pending = background.submit(create, connect(stage))
    stage.emit(stage.next_generate(), accepted(), parts(), end)
    message = pending.result()
    assert (message.content, message.stop_reason, message.stop_sequence) == ([], reason, None)
    assert message.usage.output_tokens == end["finished"]["completion_tokens"]


@pytest.mark.parametrize(
    ("kind", "type_"), [("UNAVAILABLE", "overloaded_error"), ("INTERNAL", "api_error")]
)
def test_a_failure_in_the_middle_is_raised(stage, background, create, kind, type_):
    pending = background.submit(create, connect(stage))
    stage.emit(stage.next_generate(), accepted(), parts("a"), failure(kind, "it died"))
    with pytest.raises(anthropic.APIStatusError) as caught:
        pending.result()
    assert caught.value.body == {"type": "error", "error": {"type": type_, "message": "it died"}}


def test_the_key_goes_in_its_own_header(make_stage, background):
    with pytest.raises(anthropic.AuthenticationError) as caught:
        connect(make_stage(api_keys=["another"])).create(**BASE)
    assert caught.value.body["error"]["type"] == "authentication_error"
    stage = make_stage(api_keys=["unused"])
    pending = background.submit(connect(stage).create, **BASE)
    stage.emit(stage.next_generate(), accepted(), finished())
    assert pending.result().stop_reason == "end_turn"


def test_a_full_queue_is_a_rate_limit(make_stage):
    stage = make_stage(max_open_requests=1)
    stage.ask("/v1/messages", BASE)
    stage.next_generate()
    with pytest.raises(anthropic.RateLimitError) as caught:
        connect(stage).create(**BASE)
    assert caught.value.body["error"]["type"] == "rate_limit_error"
    assert caught.value.response.headers["Retry-After"] == "1"


def test_a_stream_starts_and_pings_before_the_first_token_and_leaving_it_cancels(make_stage):
    stage = make_stage(keep_alive_seconds=0.05)
    connection = stage.ask("/v1/messages", BASE | {"stream": True})
    generate = stage.next_generate()
    stage.emit(generate, accepted(7))
    with connection, connection.response() as response:
        lines = [response.readline().decode().strip() for _ in range(12)]
    assert lines[0] == "event: message_start"
    assert json.loads(lines[1].removeprefix("data: "))["message"]["usage"]["input_tokens"] == 7
    assert lines[3:] == ["event: ping", 'data: {"type":"ping"}', ""] * 3
    assert stage.next_cancel() == generate.request_id
