"""Tools and reasoning in Chat Completions: scripted tokens, judged by the official client."""

import json

import pytest
from command import run
from openai.lib.streaming.chat import ChatCompletionStreamState
from scripted_model import ScriptedModel, call, think

from .stage import CHAT, HELLO, MODEL, accepted, finished, parts

CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"name": "weather", "description": "Looks out of a window", "parameters": CITY}
TOOLS = [{"type": "function", "function": function} for function in [WEATHER, {"name": "time"}]]
TWO_CALLS = call("weather", city='Troms\u00f8 "N"') + "\n" + call("time")


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


def complete(model, stream, messages=HELLO, **options):
    """The reply, put together by the client's own code if it is streamed."""
    create = model.stage.client.chat.completions.create
    options |= {"model": MODEL, "messages": messages}
    if not stream:
        return create(**options)
    state = ChatCompletionStreamState()
    for chunk in create(stream=True, stream_options={"include_usage": True}, **options):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


def calls_of(choice):
    functions = [each.function for each in choice.message.tool_calls or []]
    return [(function.name, json.loads(function.arguments)) for function in functions]


def test_a_tool_loop_runs_to_its_answer(scripted, stream):
    scripted.say(think("Ask twice.") + "Looking.\n" + TWO_CALLS, think("Done.") + "It snows.")
    (first,) = complete(scripted, stream, tools=TOOLS).choices
    assert json.dumps(TOOLS[0]) in scripted.prompts[0]
    assert (first.message.reasoning_content, first.message.content) == ("Ask twice.", "Looking.")
    assert calls_of(first) == [("weather", {"city": 'Tromsø "N"'}), ("time", {})]
    assert first.finish_reason == "tool_calls"

    ids = [each.id for each in first.message.tool_calls]
    assert len(set(ids)) == 2
    results = [
        {"role": "tool", "tool_call_id": id_, "content": text}
        for id_, text in zip(ids, ["snow", "noon"], strict=True)
    ]
    reply = complete(scripted, stream, [*HELLO, first.message, *results], tools=TOOLS)
    (second,) = reply.choices
    assert (second.message.content, second.finish_reason) == ("It snows.", "stop")
    assert not second.message.tool_calls
    history = scripted.prompts[1].removeprefix(scripted.prompts[0])
    assert history.startswith(think("Ask twice.") + "Looking.<tool_call>")
    assert '"arguments": {"city": "Tromsø \\"N\\""}' in history
    assert "tool\nsnow<|im_end|>\n<|im_start|>tool\nnoon<|im_end|>" in history
    usage = reply.usage
    assert len("Done.") <= usage.completion_tokens_details.reasoning_tokens
    assert usage.completion_tokens_details.reasoning_tokens < usage.completion_tokens - 9


def test_a_reply_of_calls_alone_has_null_content(scripted, stream):
    scripted.say(call("time"))
    (choice,) = complete(scripted, stream, tools=TOOLS).choices
    assert (choice.message.content, calls_of(choice)) == (None, [("time", {})])


def test_arguments_stream_under_their_calls_index_and_only_the_first_chunk_names_it(stage):
    connection = stage.ask(CHAT, {"messages": HELLO, "tools": TOOLS, "stream": True})
    stage.emit(
        stage.next_generate(),
        accepted(),
        parts({"tool_name": "weather"}),
        parts({"arguments": '{"city":'}),
        parts({"arguments": '"A"'}, {"arguments": "}"}, {"tool_name": "time"}, {"arguments": "{}"}),
        finished(),
    )
    deltas = [chunk["choices"][0]["delta"].get("tool_calls", []) for chunk in connection.chunks()]
    assert all(first.pop("id").startswith("call_") for first in [deltas[0][0], deltas[2][1]])
    assert deltas == [
        [{"index": 0, "type": "function", "function": {"name": "weather", "arguments": ""}}],
        [{"index": 0, "function": {"arguments": '{"city":'}}],
        [
            {"index": 0, "function": {"arguments": '"A"}'}},
            {"index": 1, "type": "function", "function": {"name": "time", "arguments": "{}"}},
        ],
        [],
    ]


def test_each_choice_has_its_own_calls_and_reason(scripted, stream):
    scripted.say(call("time"), "No need.", call("time"))
    choices = complete(scripted, stream, tools=TOOLS, n=3).choices
    assert [len(calls_of(choice)) for choice in choices] == [1, 0, 1]
    assert [choice.finish_reason for choice in choices] == ["tool_calls", "stop", "tool_calls"]


@pytest.mark.parametrize("reason", ["length", "stop"])
def test_a_call_that_is_cut_short_does_not_end_as_one_to_run(scripted, stream, reason):
    text = call("weather", city="Oslo")
    scripted.say(text)
    kept = len(scripted.tokenize(text[: text.index("lo")]))
    cut = {"max_tokens": kept} if reason == "length" else {"stop": "lo"}
    (choice,) = complete(scripted, stream, tools=TOOLS, **cut).choices
    assert (choice.finish_reason, choice.message.content) == (reason, None)
    assert choice.message.tool_calls[0].function.arguments == '{"city": "Os'


def test_without_parallel_calls_the_reply_ends_after_the_first(scripted, stream):
    scripted.say(TWO_CALLS)
    (choice,) = complete(scripted, stream, tools=TOOLS, parallel_tool_calls=False).choices
    assert [name for name, _ in calls_of(choice)] == ["weather"]
    assert choice.finish_reason == "tool_calls"


def test_a_tool_choice_of_none_hides_the_tools(scripted, stream):
    scripted.say(call("time"))
    (choice,) = complete(scripted, stream, tools=TOOLS, tool_choice="none").choices
    assert "weather" not in scripted.prompts[0]
    assert (choice.message.content, choice.finish_reason) == (call("time"), "stop")


def test_a_tool_reaches_the_template_whole_and_with_nothing_else(stage):
    strict = {"type": "function", "function": WEATHER | {"strict": True}, "cache_control": {}}
    stage.ask(CHAT, {"messages": HELLO, "tools": [strict, TOOLS[1]]})
    bare = {"name": "time", "description": "", "parameters": {"type": "object", "properties": {}}}
    tools = json.loads(stage.next_generate().conversation.tools_json)
    assert tools == [TOOLS[0], {"type": "function", "function": bare}]


def test_reasoning_effort_reaches_the_template_and_none_switches_thinking_off(scripted):
    complete(scripted, False)
    complete(scripted, False, reasoning_effort="high")
    complete(scripted, False, reasoning_effort="none")
    plain, high, none = scripted.prompts
    assert high == "<|im_start|>system\nEffort: high<|im_end|>\n" + plain
    assert none == plain + think("")


def test_a_reply_can_continue_the_final_message(scripted, stream):
    scripted.say(" is blue.")
    messages = [*HELLO, {"role": "assistant", "content": "The sky"}]
    reply = complete(scripted, stream, messages, extra_body={"continue_final_message": True})
    assert scripted.prompts[0].endswith("<|im_start|>assistant\nThe sky")
    assert reply.choices[0].message.content == " is blue."


@pytest.mark.parametrize("flag", ["--tool-call-parser", "--reasoning-parser"])
def test_a_parser_flag_reaches_the_worker_which_refuses_an_unknown_name(agent_model, flag):
    result = run("serve", agent_model, "--port", 0, "--device", "cpu", flag, "morse", timeout=120)
    assert result.returncode == 1
    assert flag in result.stderr and "morse" in result.stderr


def test_tokenize_gives_the_ids_that_a_request_would_run_on(make_stage, agent_model):
    stage = make_stage(model=agent_model)
    with ScriptedModel(stage, agent_model) as model:
        chat = {"messages": HELLO, "tools": TOOLS, "reasoning_effort": "none"}
        status, reply = stage.ask("/tokenize", chat).reply()
        complete(model, False, **chat)
        (submit,) = model.submits
        ids = list(submit.prompt_ids)
        assert (status, reply) == (200, {"count": len(ids), "max_model_len": 2048, "tokens": ids})

        past_the_context = "é<|im_end|>" * 2000
        _, reply = stage.ask("/tokenize", {"prompt": past_the_context}).reply()
        assert reply["tokens"] == model.tokenize(past_the_context)
        status, reply = stage.ask("/tokenize", {}).reply()
        assert (status, reply["error"]["param"]) == (400, "prompt")


def test_detokenize_gives_the_text_of_ids(scripted):
    text = "<|im_start|>é <think>"
    reply = scripted.stage.ask("/detokenize", {"tokens": scripted.tokenize(text)}).reply()
    assert reply == (200, {"prompt": text})
    for tokens in ["text", [], [512]]:
        assert scripted.stage.ask("/detokenize", {"tokens": tokens}).reply()[0] == 400
