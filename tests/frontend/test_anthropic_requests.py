"""What a Messages request becomes on its way to the tokenizer worker, and what is refused."""

import json

import pytest
from anthropic.types import ErrorResponse

from .stage import HELLO, Stage, accepted, as_dict, finished

MESSAGES, COUNT = "/v1/messages", "/v1/messages/count_tokens"
BASE = {"model": "claude-anything", "max_tokens": 9, "messages": HELLO}
SCHEMA = {"type": "object", "properties": {"b": {"type": "string"}, "a": {"type": "integer"}}}
TOOL = {"name": "look", "description": "Looks.", "input_schema": SCHEMA}
PDF = {"type": "document", "source": {"type": "base64", "data": "AA=="}}


@pytest.fixture(scope="module")
def stage():
    with Stage() as stage:
        stage.become_ready()
        yield stage


def text(value, **fields):
    return {"type": "text", "text": value, **fields}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def assistant(*blocks):
    return {"role": "assistant", "content": list(blocks)}


def use(id_, name="look", **arguments):
    return {"type": "tool_use", "id": id_, "name": name, "input": arguments}


def result(id_, content=None, **fields):
    return {"type": "tool_result", "tool_use_id": id_, "content": content, **fields}


def send(stage, path=MESSAGES, **fields):
    """The Generate that a request becomes. The request must succeed."""
    connection = stage.ask(path, BASE | fields)
    generate = stage.next_generate()
    stage.emit(generate, accepted(), finished())
    assert connection.reply()[0] == 200
    return generate


def messages_of(stage, **fields):
    return as_dict(send(stage, **fields).conversation)["messages"]


def test_the_beta_query_cache_control_metadata_and_unknown_fields_change_nothing(stage):
    cached = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    plain = send(stage, system="Be brief.", tools=[TOOL])
    dressed = send(
        stage,
        MESSAGES + "?beta=true",
        system=[text("Be brief.", **cached)],
        messages=[user(text("Hello", **cached)) | {"novel": 1}],
        tools=[TOOL | cached | {"strict": False}],
        metadata={"user_id": "u"},
        context_management={"edits": [{"type": "clear_thinking_20251015", "keep": "all"}]},
        **cached,
    )
    dressed.request_id = plain.request_id
    assert dressed == plain


@pytest.mark.parametrize("max_tokens", [0, 128000])
def test_settings_reach_the_worker(stage, max_tokens):
    sampling = {"temperature": 0.5, "top_p": 0.25, "top_k": 7}
    generate = send(stage, max_tokens=max_tokens, stop_sequences=["a", "b"], **sampling)
    assert as_dict(generate.sampling) == sampling
    assert (as_dict(generate)["max_tokens"], generate.stop_strings) == (max_tokens, ["a", "b"])


def test_blocks_and_messages_of_one_role_are_joined(stage):
    messages = [user(text("c"), text("")), {"role": "user", "content": "d"}]
    assert messages_of(stage, system=[text("a"), text("b")], messages=messages) == [
        {"role": "system", "content": "a\nb", "joins": [1]},
        {"role": "user", "content": "c\nd"},
    ]


def test_a_system_message_stays_in_its_place(stage):
    roles = ["user", "system", "assistant", "user", "system"]
    messages = [{"role": role, "content": str(i)} for i, role in enumerate(roles)]
    assert messages_of(stage, messages=messages) == messages


@pytest.mark.parametrize(
    ("system", "kept"),
    [
        ([text("x-anthropic-billing-header: cch=1;")], []),
        ("x-anthropic-billing-header: cch=1;\nRules.", ["Rules."]),
        ("See x-anthropic-billing-header: a", ["See x-anthropic-billing-header: a"]),
    ],
)
def test_only_an_opening_billing_line_is_dropped(stage, system, kept):
    assert [m["content"] for m in messages_of(stage, system=system)] == [*kept, "Hello"]


def test_results_follow_their_calls_in_the_order_of_the_calls(stage):
    thinking = {"type": "thinking", "thinking": "Hm.", "signature": "any"}
    redacted = {"type": "redacted_thinking", "data": "x"}
    history = [
        *HELLO,
        assistant(redacted, thinking, text("Wait."), use("z", b="é", a=1), use("y", "run")),
        user(result("y", "no", is_error=True), text("Go on.")),
        user(result("z", [text("one"), text("two")])),
    ]
    calls = [
        {"id": "z", "name": "look", "arguments_json": '{"b":"é","a":1}'},
        {"id": "y", "name": "run", "arguments_json": "{}"},
    ]
    assert messages_of(stage, messages=history)[1:] == [
        {"role": "assistant", "content": "Wait.", "reasoning": "Hm.", "tool_calls": calls},
        {"role": "tool", "content": "one\ntwo", "joins": [3], "name": "look", "tool_call_id": "z"},
        {"role": "tool", "content": "Error: no", "name": "run", "tool_call_id": "y"},
        {"role": "user", "content": "Go on."},
    ]


@pytest.mark.parametrize(
    ("block", "content"),
    [
        (result("z"), ""),
        (result("z", "no", status="failed"), "Error: no"),
        (result("z", [text("a"), PDF]), "a\n[document left out: this model reads only text]"),
        (result("z", [{"type": "tool_reference", "tool_name": "look"}]), "look"),
        ({"type": "document", "title": "T", "source": {"type": "text", "data": "a"}}, "T\na"),
        ({"type": "document", "source": {"type": "content", "content": [text("a")]}}, "a"),
        ({"type": "search_result", "title": "T", "source": "s", "content": [text("a")]}, "T\ns\na"),
    ],
)
def test_a_block_becomes_text(stage, block, content):
    (message,) = messages_of(stage, messages=[user(block)])
    assert message["content"] == content


def test_a_hosted_tool_is_skipped(stage):
    hosted = {"type": "web_search_20250305", "name": "web_search", "max_uses": 8}
    assert send(stage, tools=[hosted]).conversation.tools_json == ""
    function = {"name": "look", "description": "Looks.", "parameters": SCHEMA}
    expected = json.dumps([{"type": "function", "function": function}], separators=(",", ":"))
    assert send(stage, tools=[hosted, TOOL]).conversation.tools_json == expected


def test_a_hosted_tools_history_is_skipped(stage):
    searched = {"type": "web_search_tool_result", "tool_use_id": "s", "content": []}
    turn = assistant(use("s") | {"type": "server_tool_use"}, searched, text("Found."))
    messages = messages_of(stage, messages=[*HELLO, turn, *HELLO])
    assert messages[1] == {"role": "assistant", "content": "Found."}


@pytest.mark.parametrize(
    ("choice", "expected"),
    [
        ({"type": "auto"}, None),
        ({"type": "auto", "disable_parallel_tool_use": True}, "AT_MOST_ONE"),
        ({"type": "none"}, "NO_CALLS"),
    ],
)
def test_tool_choice_limits_the_calls(stage, choice, expected):
    assert as_dict(send(stage, tools=[TOOL], tool_choice=choice)).get("tool_calls") == expected


@pytest.mark.parametrize(
    ("thinking", "expected"),
    [
        (None, None),
        ({"type": "disabled"}, False),
        ({"type": "enabled", "budget_tokens": 31999}, True),
        ({"type": "adaptive", "display": "omitted"}, True),
    ],
)
def test_thinking_and_effort_reach_the_template(stage, thinking, expected):
    chat = as_dict(send(stage, thinking=thinking, output_config={"effort": "max"}).conversation)
    assert (chat.get("thinking"), chat["reasoning_effort"]) == (expected, "max")


def test_template_arguments_reach_the_template(stage):
    chat = send(stage, chat_template_kwargs={"a": 1}).conversation
    assert chat.template_arguments_json == '{"a":1}'


@pytest.mark.parametrize(("prefill", "continued"), [("The answer is (", True), ("", False)])
def test_a_last_assistant_message_with_text_is_continued(stage, prefill, continued):
    chat = send(stage, messages=[*HELLO, assistant(text(prefill))]).conversation
    assert (chat.continue_final_message, chat.add_generation_prompt) == (continued, not continued)
    assert len(chat.messages) == 1 + continued


def test_counting_takes_what_could_not_be_answered(stage):
    fields = {"messages": [*HELLO, assistant(use("z"))], "tool_choice": {"type": "any"}}
    generate = send(stage, COUNT, max_tokens=None, **fields)
    assert generate.count_only
    assert generate.conversation.messages[1].tool_calls[0].id == "z"


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"max_tokens": None}, "`max_tokens` is missing"),
        ({"max_tokens": -2}, "`max_tokens` must be"),
        ({"messages": None}, "`messages` is missing"),
        ({"messages": []}, "`messages` is empty"),
        ({"messages": [assistant()]}, "`messages` has no content"),
        ({"messages": [{"role": "tool", "content": ""}]}, "`messages[0].role` must be"),
        ({"messages": [{"role": "user"}]}, "`messages[0].content` is missing"),
        ({"messages": [user(PDF)]}, '`messages[0].content[0]` has the type "document"'),
        ({"messages": [user(7)]}, "`messages[0].content[0]` must be an object"),
        ({"messages": [assistant(use("z"))]}, "`messages` ends with a `tool_use` block"),
        ({"messages": [assistant(use("z") | {"input": "{}"})]}, "`messages[0].content[0].input`"),
        ({"system": 1}, "`system` must be"),
        ({"tools": [{"name": "look"}]}, "`tools[0].input_schema` is missing"),
        ({"tools": [TOOL | {"name": ""}]}, "`tools[0].name` is empty"),
        ({"tool_choice": {"type": "any"}}, "`tool_choice` demands a call"),
        ({"tool_choice": {"type": "tool", "name": "look"}}, "`tool_choice.name` is `look`"),
        ({"tool_choice": {"type": "some"}}, "`tool_choice.type` must be"),
        ({"thinking": {"type": "on"}}, "`thinking.type` must be"),
        ({"output_config": {"effort": "huge"}}, "`output_config.effort` must be"),
        ({"output_config": {"format": {"type": "json_schema"}}}, "`output_config.format.schema`"),
        ({"mcp_servers": [{"name": "a"}]}, "`mcp_servers` is not"),
    ],
)
def test_a_refusal_names_the_field(stage, fields, complaint):
    status, body = stage.ask(MESSAGES, BASE | fields).reply()
    error = ErrorResponse.model_validate(body).error
    assert (status, error.type) == (400, "invalid_request_error")
    assert error.message.startswith(complaint)


@pytest.mark.parametrize(
    ("path", "body", "status", "type_"),
    [
        (MESSAGES, b"{", 400, "invalid_request_error"),
        (COUNT, None, 405, "invalid_request_error"),
        (MESSAGES + "/batches", {}, 404, "not_found_error"),
    ],
)
def test_the_servers_own_refusals_have_this_dialects_shape(stage, path, body, status, type_):
    actual, reply = stage.ask(path, body).reply()
    assert (actual, ErrorResponse.model_validate(reply).error.type) == (status, type_)
