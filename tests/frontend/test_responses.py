"""How /v1/responses reads requests and words replies. The official client judges the shapes."""

import json
import random

import openai
import pytest

from .stage import MODEL, accepted, as_dict, failure, finished, parts

PATH = "/v1/responses"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = {"type": "function", "name": "weather", "description": "Looks.", "parameters": SCHEMA}
GRAMMAR = {"type": "grammar", "syntax": "lark", "definition": "start: /.+/"}
PATCH = {"type": "custom", "name": "patch", "description": "Edits.", "format": GRAMMAR}
CRM = {"type": "namespace", "name": "crm", "description": "Clients.", "tools": [WEATHER, PATCH]}


def called(name, *arguments):
    return parts({"tool_name": name}, *({"arguments": piece} for piece in arguments))


@pytest.fixture
def respond(stage, background):
    """Returns a response, or a stream's events, that the worker answered with these events."""

    def run(*events, **options):
        def ask():
            reply = stage.client.responses.create(**{"model": MODEL, "input": "Hi"} | options)
            return list(reply) if options.get("stream") else reply

        pending = background.submit(ask)
        run.generate = stage.next_generate()
        stage.emit(run.generate, accepted(20), *events)
        return pending.result()

    return run


def sent(stage, **body):
    stage.ask(PATH, {"input": "Hi"} | body)
    return as_dict(stage.next_generate())


def without_ids(response):
    items = [item.to_dict() for item in response.output]
    return [{key: item[key] for key in item.keys() - {"id", "call_id"}} for item in items]


def test_settings_reach_the_worker_and_are_repeated(respond):
    settings = {
        "instructions": "Be brief.",
        "max_output_tokens": 9,
        "temperature": 0,
        "top_p": 0.5,
        "parallel_tool_calls": False,
        "metadata": {"run": "7"},
        "tools": [WEATHER],
    }
    reply = respond(finished(), reasoning={"effort": "low"}, **settings)
    assert {key: reply.to_dict()[key] for key in settings} == settings
    assert (reply.model, reply.reasoning.effort, reply.output) == (MODEL, "low", [])
    generate = as_dict(respond.generate)
    assert generate["sampling"] == {"temperature": 0, "top_p": 0.5}
    assert (generate["max_tokens"], generate["tool_calls"]) == (9, "AT_MOST_ONE")
    chat = generate["conversation"]
    assert (chat["thinking"], chat["reasoning_effort"]) == (True, "low")
    assert chat["messages"] == [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": "Hi"},
    ]


def test_thinking_and_calls_can_be_turned_off(stage):
    assert "thinking" not in sent(stage)["conversation"]
    generate = sent(stage, reasoning={"effort": "none"}, tools=[WEATHER], tool_choice="none")
    assert (generate["conversation"]["thinking"], generate["tool_calls"]) == (False, "NO_CALLS")
    assert "reasoning_effort" not in generate["conversation"]


def test_the_items_of_one_turn_become_one_message(stage):
    def text(kind, words):
        return {"type": kind, "text": words}

    items = [
        {"role": "developer", "content": [text("input_text", "Rules.")]},
        {"type": "message", "role": "user", "content": "Go."},
        {"type": "reasoning", "summary": [text("summary_text", "Hm.")], "content": None},
        {"type": "web_search_call", "id": "ws_1"},
        {"role": "assistant", "content": [text("output_text", "On it.")]},
        {"type": "function_call", "call_id": "a", "namespace": "crm", "name": "f", "arguments": ""},
        {"type": "custom_tool_call", "call_id": "b", "name": "patch", "input": 'x "y"\n'},
        {
            "type": "function_call_output",
            "call_id": "a",
            "output": [text("input_text", "1"), {"type": "input_file"}],
        },
        {"type": "custom_tool_call_output", "call_id": "b", "output": ""},
        {"type": "reasoning", "summary": [], "encrypted_content": "opaque"},
        {"role": "developer", "content": "More rules."},
    ]
    calls = [
        {"id": "a", "name": "crm__f", "arguments_json": "{}"},
        {"id": "b", "name": "patch", "arguments_json": r'{"input":"x \"y\"\n"}'},
    ]
    left_out = "[input_file left out: this model reads only text]"
    assert sent(stage, instructions="Be brief.", input=items)["conversation"]["messages"] == [
        {"role": "system", "content": "Be brief.\n\nRules."},
        {"role": "user", "content": "Go."},
        {"role": "assistant", "reasoning": "Hm.", "content": "On it.", "tool_calls": calls},
        {"role": "tool", "tool_call_id": "a", "content": f"1\n{left_out}"},
        {"role": "tool", "tool_call_id": "b", "content": ""},
        {"role": "system", "content": "More rules."},
    ]


def test_every_tool_becomes_a_plain_function(stage):
    late = [WEATHER | {"description": "Newer."}, {"type": "function", "name": "bare"}]
    items = [{"type": "additional_tools", "role": "developer", "tools": late}]
    generate = sent(stage, tools=[WEATHER, CRM], input=[*items, {"role": "user", "content": "Hi"}])
    tools = json.loads(generate["conversation"]["tools_json"])
    assert {tool["type"] for tool in tools} == {"function"}
    weather, inner, patch, bare = (tool["function"] for tool in tools)
    assert weather == {"name": "weather", "description": "Newer.", "parameters": SCHEMA}
    assert (inner["name"], inner["description"]) == ("crm__weather", "Clients.\n\nLooks.")
    assert patch["description"] == "Edits.\n\n`input` must match this lark grammar:\nstart: /.+/"
    assert patch["parameters"]["required"] == ["input"]
    assert bare["parameters"] == {"type": "object", "properties": {}}


@pytest.mark.parametrize(
    ("body", "param"),
    [
        ({"input": None}, "input"),
        ({"input": 3}, "input"),
        ({"input": [3]}, "input[0]"),
        ({"input": [{"role": "tool", "content": ""}]}, "input[0].role"),
        (
            {"input": [{"role": "user", "content": [{"type": "input_image"}]}]},
            "input[0].content[0]",
        ),
        ({"input": [{"type": "function_call", "name": "f"}]}, "input[0].call_id"),
        ({"input": [{"type": "function_call_output", "call_id": "a"}]}, "input[0].output"),
        ({"input": [{"type": "compaction_trigger"}]}, "input[0]"),
        ({"instructions": ["x"]}, "instructions"),
        ({"tools": [{"type": "function", "function": {"name": "f"}}]}, "tools[0].name"),
        ({"tools": [CRM, WEATHER | {"name": "crm__patch"}]}, "tools[1]"),
        ({"tool_choice": "required"}, "tool_choice"),
        ({"tool_choice": {"type": "function", "name": "f"}}, "tool_choice.name"),
        ({"tool_choice": {"type": "web_search_preview"}}, "tool_choice.type"),
        ({"text": {"format": {"type": "json_schema"}}}, "text.format.schema"),
        ({"reasoning": {"effort": "heroic"}}, "reasoning.effort"),
        ({"max_output_tokens": 0}, "max_output_tokens"),
        ({"metadata": {"run": 7}}, "metadata.run"),
        ({"background": True}, "background"),
        ({"conversation": "conv_1"}, "conversation"),
        ({"include": ["message.output_text.logprobs"]}, "include[0]"),
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
    ],
)
def test_a_refusal_names_its_field(stage, body, param):
    status, reply = stage.ask(PATH, {"input": "Hi"} | body).reply()
    assert (status, reply["error"]["param"]) == (400, param)


def test_another_model_is_not_found(stage):
    with pytest.raises(openai.NotFoundError, match=MODEL):
        stage.client.responses.create(model="other", input="Hi")


def test_a_stream_has_every_event_in_order_and_ends_as_the_plain_reply(respond):
    script = [
        parts({"reasoning": "H"}, {"reasoning": "m."}, "On "),
        parts("it."),
        called("weather", '{"city":', '"Oslo"}'),
        called("crm__patch", '{"input": "a', '\\nb"}'),
        finished(9, cached_tokens=16, reasoning_tokens=2),
    ]
    events = respond(*script, tools=[WEATHER, CRM], stream=True)

    def item(name, has_part):
        steps = [f"{name}.delta", f"{name}.delta", f"{name}.done"]
        steps = ["content_part.added", *steps, "content_part.done"] if has_part else steps
        return ["output_item.added", *steps, "output_item.done"]

    assert [event.type.removeprefix("response.") for event in events] == [
        "created",
        "in_progress",
        *item("reasoning_text", True),
        *item("output_text", True),
        *item("function_call_arguments", False),
        *item("custom_tool_call_input", False),
        "completed",
    ]
    assert [event.sequence_number for event in events] == list(range(len(events)))
    reply = events[-1].response
    for index, text in enumerate(["Hm.", "On it.", '{"city":"Oslo"}', "a\nb"]):
        added, *steps, done = [e for e in events if getattr(e, "output_index", None) == index]
        assert (added.item.status, done.item) == ("in_progress", reply.output[index])
        assert {step.item_id for step in steps} == {added.item.id} == {done.item.id}
        assert "".join(getattr(step, "delta", "") for step in steps) == text

    thought, _, function, custom = reply.output
    assert (thought.content[0].text, reply.output_text) == ("Hm.", "On it.")
    assert (function.name, function.namespace) == ("weather", None)
    assert (custom.name, custom.namespace, custom.input) == ("patch", "crm", "a\nb")
    assert function.call_id != custom.call_id
    assert (events[0].response.status, reply.status) == ("in_progress", "completed")
    assert reply.usage.to_dict() == {
        "input_tokens": 20,
        "input_tokens_details": {"cached_tokens": 16, "cache_write_tokens": 0},
        "output_tokens": 9,
        "output_tokens_details": {"reasoning_tokens": 2},
        "total_tokens": 29,
    }
    plain = respond(*script, tools=[WEATHER, CRM])
    assert (without_ids(plain), plain.usage) == (without_ids(reply), reply.usage)


def test_each_event_is_named_on_the_wire(stage):
    connection = stage.ask(PATH, {"input": "Hi", "stream": True})
    stage.emit(stage.next_generate(), accepted(), parts("a\n\nb"), finished())
    with connection.response() as response:
        *events, rest = response.read().decode().split("\n\n")
    assert (len(events), rest) == (9, "")
    for name, data in (event.split("\n") for event in events):
        assert name == "event: " + json.loads(data.removeprefix("data: "))["type"]


def test_a_call_without_its_namespace_is_resolved_only_if_that_is_certain(respond):
    other = CRM | {"name": "mcp__other__", "tools": [WEATHER]}
    names = ["patch", "weather", "mcp__other__weather", "unknown"]
    reply = respond(*(called(name, "{}") for name in names), finished(), tools=[CRM, other])
    assert [(item.type, item.namespace, item.name) for item in reply.output] == [
        ("custom_tool_call", "crm", "patch"),
        ("function_call", None, "weather"),
        ("function_call", "mcp__other__", "weather"),
        ("function_call", None, "unknown"),
    ]


def test_custom_input_is_what_python_decodes_however_it_is_split(respond):
    rng = random.Random(1)
    texts, calls = [], []
    for _ in range(200):
        texts.append("".join(rng.choices('au0 "\\/\n\t\x01é€😀}', k=rng.randrange(12))))
        style = {"ensure_ascii": rng.random() < 0.7, "indent": rng.choice([None, 1])}
        whole = json.dumps({"input": texts[-1], "more": "x"}, **style)
        cuts = sorted(rng.sample(range(1, len(whole)), rng.randrange(len(whole))))
        ends = zip([0, *cuts], [*cuts, None], strict=True)
        calls.append(called("patch", *(whole[start:end] for start, end in ends)))
    reply = respond(*calls, finished(), tools=[PATCH])
    assert [item.input for item in reply.output] == texts


def test_custom_input_survives_arguments_of_another_shape(respond):
    cases = {
        '{"where": "x", "input": "a\\nb"}': "a\nb",
        '{"patch": "a"}': "a",
        '{"input": 7}': "7",
        "{}": "",
        '{"a": 1, "b": 2}': '{"a": 1, "b": 2}',
        r'{"input": "\d \u12 \ud83d! \ud83d\u"}': r"\d \u12 \ud83d! \ud83d\u",
    }
    for split in (list, lambda whole: [whole]):
        calls = [called("patch", *split(arguments)) for arguments in cases]
        reply = respond(*calls, finished(), tools=[PATCH])
        assert [item.input for item in reply.output] == list(cases.values())


def test_a_cut_reply_and_only_its_last_item_are_incomplete(respond):
    script = [parts("On it."), called("patch", '{"input": "a\\u00'), finished(5, "LENGTH")]
    last = respond(*script, tools=[PATCH], stream=True)[-1]
    assert last.type == "response.incomplete"
    for reply in (last.response, respond(*script, tools=[PATCH])):
        assert (reply.status, reply.incomplete_details.reason) == (
            "incomplete",
            "max_output_tokens",
        )
        assert [item.status for item in reply.output] == ["completed", "incomplete"]
        assert reply.output[1].input == "a"


def test_a_failure_never_reports_the_open_call_as_done(stage, respond):
    script = [called("weather", '{"ci'), failure("UNAVAILABLE", "it died")]
    events = respond(*script, stream=True)
    assert [event.type for event in events[-2:]] == [
        "response.function_call_arguments.delta",
        "response.failed",
    ]
    reply = events[-1].response
    assert (reply.error.code, reply.error.message) == ("server_error", "it died")
    assert (reply.status, reply.output[0].status) == ("failed", "incomplete")
    assert stage.ask(f"{PATH}/{reply.id}").reply()[0] == 404
    with pytest.raises(openai.InternalServerError, match="it died"):
        respond(*script)


def test_a_long_prompt_fails_a_stream_with_the_code_on_which_codex_compacts(stage):
    connection = stage.ask(PATH, {"input": "Hi", "stream": True})
    stage.emit(stage.next_generate(), failure("CONTEXT_LENGTH", "too long"))
    events = connection.events()
    kinds = ["response.created", "response.in_progress", "response.failed"]
    assert [event["type"] for event in events] == kinds
    error = {"code": "context_length_exceeded", "message": "too long"}
    assert (events[-1]["response"]["status"], events[-1]["response"]["error"]) == ("failed", error)
    for stream, kind, code in [
        (False, "CONTEXT_LENGTH", "context_length_exceeded"),
        (True, "INVALID_REQUEST", "invalid_value"),
    ]:
        connection.ask(PATH, {"input": "Hi", "stream": stream})
        stage.emit(stage.next_generate(), failure(kind, "no"))
        status, reply = connection.reply()
        assert (status, reply["error"]["code"]) == (400, code)


def test_a_call_that_a_stop_string_cut_is_incomplete(respond):
    reply = respond(called("weather", '{"ci'), finished(stop_string="ty"))
    assert reply.output[0].status == "incomplete"
    assert respond(parts("a"), finished(stop_string="b")).output[0].status == "completed"


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_cancels_its_request(stage, stream):
    connection = stage.ask(PATH, {"input": "Hi", "stream": stream})
    generate = stage.next_generate()
    stage.emit(generate, accepted(), parts("a"))
    connection.close()
    assert stage.next_cancel() == generate.request_id
