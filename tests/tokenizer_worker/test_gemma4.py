"""Gemma 4's published template, held against transformers' rendering and read back."""

import json
import random

import pytest
from conversations import random_value
from fixed_output import GEMMA, QUESTION, tool
from transformers.utils.chat_template_utils import render_jinja_template

EDIT = {"type": "object", "properties": {"old": {"type": "string"}}, "required": ["old"]}
TOOLS = [
    tool("patch", edits={"type": "array", "items": EDIT}, mode={"type": "string", "enum": ["a"]}),
    tool("now"),
]
TURNS = ["<|turn>", "<turn|>", "<|think|>", "<|tool>", "<tool|>"]
RESULTS = ["<|tool_response>", "<tool_response|>"]


@pytest.fixture
def oracle(model, shared_checkpoints):
    model.use_template_of(shared_checkpoints / "google--gemma-4-26B-A4B-it")
    model.special = GEMMA + TURNS + RESULTS

    def oracle(messages, **rest):
        rest = {"chat_template": model.template, "add_generation_prompt": True} | rest
        return render_jinja_template([messages], tools=TOOLS, **rest)[0][0]

    return oracle


def calling(*calls, **rest):
    listed = [
        {"id": name, "type": "function", "function": {"name": name, "arguments": arguments}}
        for name, arguments in calls
    ]
    return {"role": "assistant", "content": "", "tool_calls": listed, **rest}


def result(name):
    return {"role": "tool", "content": f"{{a: {name}}}", "tool_call_id": name}


@pytest.mark.parametrize("thinking", [False, True])
def test_a_tool_loop_is_rendered_as_by_transformers(model, oracle, thinking):
    arguments = {"mode": "a", "edits": [{"old": "{x}, y", "n": None, "at": [1, 2.5e-9, True]}]}
    loop = [
        {"role": "system", "content": "Be brief."},
        QUESTION,
        calling(("patch", arguments), ("now", {}), reasoning_content="Hm."),
        *[result("now"), result("patch")],
        calling(("now", {}), reasoning_content="Again."),
        result("now"),
        {"role": "assistant", "content": "Snow."},
        QUESTION,
    ]
    for end in [2, 5, 7, 9]:
        prompt = model.prompt(loop[:end], tools=TOOLS, thinking=thinking)
        assert prompt == oracle(loop[:end], enable_thinking=thinking)


def test_text_beside_a_call_does_not_end_the_turn(model, oracle):
    sent = [QUESTION, calling(("now", {}), content="Wait."), result("now")]
    assert oracle(sent).endswith("Wait.<turn|>\n")
    thought = [QUESTION, calling(("now", {}), reasoning_content="Wait."), result("now")]
    assert model.prompt(sent, tools=TOOLS) == oracle(thought)
    assert model.prompt([*sent, QUESTION], tools=TOOLS) == oracle([*sent, QUESTION])


def test_what_the_template_writes_is_read_back(model, oracle):
    rng = random.Random(0)
    values = [{"any": random_value(rng), "mode": random_value(rng)} for _ in range(200)]
    prompt = oracle([QUESTION], enable_thinking=True)
    scripts = []
    for value in values:
        message = calling(("patch", value), ("now", {}), reasoning_content="Hm.")
        output = oracle([QUESTION, message], enable_thinking=True).removeprefix(prompt)
        request = {"tools": TOOLS, "thinking": True}
        scripts.append((model.split(output, lambda: rng.randint(1, 5)), request))
    for value, reply in zip(values, model.play(*scripts), strict=True):
        thought, name, (_, arguments), *rest = reply["parts"]
        assert (thought, name) == (("reasoning", "Hm."), ("call", "patch"))
        assert json.dumps(json.loads(arguments)) == json.dumps(value, sort_keys=True)
        assert rest == [("call", "now"), ("arguments", "{}")]


@pytest.mark.parametrize("thinking", [False, True])
@pytest.mark.parametrize("history", [[], [calling(("now", {})), result("now")]])
def test_a_thought_is_reasoning_wherever_it_opens(model, oracle, thinking, history):
    request = {"messages": [QUESTION, *history], "tools": TOOLS, "thinking": thinking}
    for text, parts in [
        ("thought so", [("text", "thought so")]),
        ("<|channel>thought\n<channel|>A", [("text", "A")]),
        ("<|channel>thought\nHm.\n<channel|>A", [("reasoning", "Hm."), ("text", "A")]),
        ("A<|channel>then<channel|>B", [("text", "A"), ("reasoning", "then"), ("text", "B")]),
    ]:
        assert model.parts(text, **request) == parts


def test_a_template_may_open_the_thought(model, oracle):
    model.template += "<|channel>thought\n"
    parts = model.parts("Hm.<channel|>A", thinking=True)
    assert parts == [("reasoning", "Hm."), ("text", "A")]


def test_a_quote_in_ordinary_tokens_is_text(model, oracle):
    pieces = ["<|tool_call>", b"call:now{a:", '<|"|>', b'x<|"|>,b:', '<|"|>', b"}"]
    [reply] = model.play((pieces, {"tools": TOOLS}))
    assert json.loads(reply["parts"][1][1]) == {"a": 'x<|"|>,b:'}
