"""Sluice's own templates, held against the makers' cases and llama.cpp's templates."""

import itertools
import json

import pytest
from conversations import DEEPSEEK, DEEPSEEK_0731, KIMI_K3
from server import ROOT

from .test_published_templates import CONVERSATIONS, TOOLS, USER, call, result, say

BOS = {"bos_token": "<｜begin▁of▁sentence｜>"}
SHAPES = [
    *["one_turn", "many_turns", "repeated_roles", "awkward_text", "reasoning", "pending_call"],
    "call_and_result",
]


def built_in(family):
    return (ROOT / "tokenizer_worker" / "chat" / "templates" / f"{family}.jinja").read_text()


def llama_cpps(engine, checkpoint, **variables):
    template = (checkpoint / "chat_template.llama-cpp.jinja").read_text()
    return engine.check_against_transformers(template, BOS, **variables)


@pytest.mark.parametrize("case", [1, 2, 3, 4])
def test_deepseeks_gives_the_makers_prompts(engine, shared_checkpoints, case):
    folder = shared_checkpoints / DEEPSEEK_0731 / "encoding" / "tests"
    given = json.loads((folder / f"test_input_{case}.json").read_text())
    variables = given if case == 1 else {"messages": given}
    for message in variables["messages"]:
        for function in (listed["function"] for listed in message.get("tool_calls", [])):
            function["arguments"] = json.loads(function["arguments"])
    ours = engine.check_against_transformers(
        built_in("deepseek_v4"), thinking=case != 4, **variables
    )
    assert ours == (folder / f"test_output_{case}.txt").read_text()


@pytest.mark.parametrize("release", [DEEPSEEK, DEEPSEEK_0731])
def test_deepseeks_agrees_with_llama_cpps(engine, shared_checkpoints, release):
    efforts = [(False, "max"), (True, "low"), (True, "high"), (True, "max")]
    for shape, tools, (thinking, effort) in itertools.product(SHAPES, [None, TOOLS], efforts):
        messages = CONVERSATIONS[shape]
        # It lacks the makers' blank line before tools, and keeps reasoning after results too.
        if (messages[0]["role"] != "system") if tools else shape == "call_and_result":
            continue
        variables = {"messages": messages, "tools": tools, "add_generation_prompt": True}
        variables |= {"thinking": thinking, "reasoning_effort": effort}
        ours = engine.check_against_transformers(
            built_in("deepseek_v4"), first_release=release == DEEPSEEK, **variables
        )
        assert ours == llama_cpps(engine, shared_checkpoints / release, **variables) is not None


def test_deepseeks_puts_results_in_the_order_of_the_calls(engine):
    calls = say("assistant", "", tool_calls=[call("a", {}), call("b", '{"cut')])
    messages = [USER, calls, result("b", "B"), USER, result("a", "A"), say("system", "Late")]
    ours = engine.check_against_transformers(built_in("deepseek_v4"), messages=messages)
    assert 'name="arguments" string="true">{"cut<' in ours
    turn = "<｜User｜><tool_result>A</tool_result>\n\nHi\n\n<tool_result>B</tool_result>\n\nLate"
    assert ours.endswith(turn)


def test_kimis_agrees_with_llama_cpps(engine, shared_checkpoints):
    shapes = [*SHAPES, "late_system", "parallel_calls", "arguments_as_text", "empty_text"]
    odd = say("assistant", "", tool_calls=[call("a", {'"&': []}), call("b", {})], name='A "&"')
    conversations = [CONVERSATIONS[shape] for shape in shapes]
    conversations.append([USER | {"name": "Ann"}, odd, say("tool", "1"), result("a", "2")])
    options = [{}, {"thinking": False}, {"thinking_effort": "low", "add_generation_prompt": False}]
    for messages, tools, option in itertools.product(conversations, [None, TOOLS], options):
        # Its sorting of keys ignores their case, and the makers' does not.
        tools = json.loads(json.dumps(tools).replace("Scale", "scale"))
        variables = {"messages": messages, "tools": tools, "add_generation_prompt": True} | option
        ours = engine.check_against_transformers(built_in("kimi_k3"), **variables)
        assert ours == llama_cpps(engine, shared_checkpoints / KIMI_K3, **variables) is not None


@pytest.mark.parametrize("family", ["deepseek_v4", "kimi_k3"])
def test_a_long_tool_loop_stays_within_the_limit_and_only_grows(engine, family):
    turn = [say("assistant", "", tool_calls=[call("clock", {})]), result("clock", "x")]
    short, long = (
        engine.render(built_in(family), messages=[USER, *turn * turns], tools=TOOLS)["text"]
        for turns in [2, 5000]
    )
    assert long.startswith(short)
