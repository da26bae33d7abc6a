"""The calls of GLM, DeepSeek-V4 and Kimi K3: what others' templates write, and what models bend."""

import json
import random

import pytest
from conversations import DEEPSEEK_0731, GLM, KIMI_K3, call, calling, random_value
from fixed_output import DSML, QUESTION, SPECIAL, element, tool
from transformers.utils.chat_template_utils import render_jinja_template

TOOLS = [tool("f", s={"type": "string"}, n={"type": "integer"}), tool("now")]
ENDS = {GLM: "", DEEPSEEK_0731: "<｜end▁of▁sentence｜>", KIMI_K3: "<|end_of_msg|>"}
NOW = ("now", {})


def read(parts):
    """Each call as its name and arguments, among the other parts."""
    found = []
    for kind, text in parts:
        found.append((found.pop()[1], json.loads(text)) if kind == "arguments" else (kind, text))
    return found


@pytest.mark.parametrize("checkpoint", ENDS)
def test_what_a_template_writes_is_read_back_by_its_parsers(checkpoint, model, shared_checkpoints):
    model.use_template_of(shared_checkpoints / checkpoint)
    rng = random.Random(0)
    values = [{"s": str(random_value(rng)), "x": random_value(rng)} for _ in range(200)]
    if checkpoint == GLM:  # Only the schema tells its strings from its numbers.
        values = [value for value in values if not isinstance(value["x"], str)]

    def render(*messages, **rest):
        rest |= {"chat_template": model.template, "tools": TOOLS, "thinking": True}
        return render_jinja_template([[QUESTION, *messages]], **rest)[0][0]

    prompt, scripts = render(add_generation_prompt=True), []
    for value in values:
        message = calling(call("f", value), call("now", {}), reasoning_content="Hm.", content="So.")
        output = render(message).removeprefix(prompt).removesuffix(ENDS[checkpoint])
        request = {"tools": TOOLS, "thinking": True}
        scripts.append((model.split(output, lambda: rng.randint(1, 5)), request))
    for value, reply in zip(values, model.play(*scripts), strict=True):
        expected = [("reasoning", "Hm."), ("text", "So."), ("f", value), NOW]
        assert repr(read(reply["parts"])) == repr(expected)


def glm(text):
    tags = {"(": "<arg_key>", ")": "</arg_key>", "[": "<arg_value>", "]": "</arg_value>"}
    return text.translate(str.maketrans(tags | {"^": "<tool_call>", "$": "</tool_call>"}))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "^f\n(s)\n[ 007\n]\n(n)\n[007]\n$\nDone",
            [("f", {"s": " 007\n", "n": 7}), ("text", "Done")],
        ),
        ("^f(s)[]$", [("f", {"s": ""})]),
        ("^f(s)[a] b$ ^c(d]]$", [("f", {"s": glm("a] b$ ^c(d]")})]),
        ("^f(s)a](n[1]$", [("f", {"s": "a", "n": 1})]),
        ("^f(s)[a$", [("f", {"s": "a"})]),
        ("^f(s)[a]^now", [("f", {"s": "a"}), NOW]),
        ("^f(s)[a", [("f", {"s": "a"})]),
        ("^functions.Now$^other(x)[1]$", [NOW, ("other", {"x": 1})]),
        ("^f{'n': 1}$", [("f", {"n": 1})]),
        ('^{"name": "now", "arguments": {}}$', [NOW]),
        ("^the^now$", [("text", "<tool_call>the"), NOW]),
        ("<think>Hm.^now$", [("reasoning", "Hm."), NOW]),
    ],
)
def test_glms_slips(model, text, expected):
    model.parsers = ("glm45", "glm47")
    assert read(model.parts(glm(text), tools=TOOLS)) == expected


S, N = '<@parameter name="s" string="true">', '<@parameter name="n" string="false">'
F, END = '<@invoke name="f">\n', "</@parameter>\n</@invoke>\n"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{F}{S}a{END}</@tool_calls>\nDone", [("f", {"s": "a"}), ("text", "Done")]),
        (f"<@toolcalls>\n{F}{N}1{END}</@function_calls>", [("f", {"n": 1})]),
        (f'{F}{S}a</@parameter>\n<@invoke name="now"/>', [("f", {"s": "a"}), NOW]),
        (f"{F}{S}a</@>\n{N}1</parameter>\n</@invoke>", [("f", {"s": "a", "n": 1})]),
        (f'{F}{S}a</@invoke>\n<@invoke name="now"/>', [("f", {"s": "a"}), NOW]),
        (f"{F}{S}a{N}1</@invoke>\n</@tool_calls>", [("f", {"s": "a", "n": 1})]),
        (f"{F}{S}</parameter><b></parameter>{END}", [("f", {"s": "</parameter><b></parameter>"})]),
        (f"{F}{N.replace('false', 'true')}1{END}", [("f", {"n": 1})]),
        (f"{F}{S.replace('true', 'false')}1{END}", [("f", {"s": "1"})]),
        (f'{F}{S.replace("true", "false")}"a"{END}', [("f", {"s": "a"})]),
        (f'{F}<@parameter name="x" string="true">1{END}', [("f", {"x": "1"})]),
        (f'{F}<@parameter name="n">1{END}', [("f", {"n": 1})]),
        (f'{F}{{"n": 1}}\n</@invoke>', [("f", {"n": 1})]),
        (f"<think>Hm.\n\n<@tool_calls>\n{F}{N}1{END}", [("reasoning", "Hm."), ("f", {"n": 1})]),
    ],
)
def test_deepseeks_slips(model, text, expected):
    model.parsers = ("deepseek_v4", "deepseek_v4")
    for model.special in [SPECIAL, [DSML]]:
        assert read(model.parts(text.replace("@", DSML), tools=TOOLS)) == expected


def kimi_call(body):
    return element("call", body, ' tool="f" index="1"')


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (kimi_call(element("json", '{"n": 1,}', ' type="object"')), [("f", {"n": 1})]),
        (kimi_call(element("argument", "1", ' key="&quot;&amp;quot;"')), [("f", {'"&quot;': 1})]),
        (kimi_call('<|open|>argument key="s" type="string"<|sep|>a'), [("f", {"s": "a"})]),
        (
            kimi_call(element("argument", "<|open|>b<|sep|>", ' key="s"')),
            [("f", {"s": "<|open|>b<|sep|>"})],
        ),
        ('<|open|>call tool="now"<|sep|><|open|>call tool="now"', [NOW, NOW]),
        ("<|open|>think<|sep|>a<|open|>response<|sep|>b", [("reasoning", "a"), ("text", "b")]),
        (element("think", "a") + "\nb<|open|>c d", [("reasoning", "a"), ("text", "bc d")]),
    ],
)
def test_kimis_slips(model, text, expected):
    model.parsers = ("kimi_k3", "kimi_k3")
    assert read(model.parts(text, tools=TOOLS)) == expected


def test_kimis_markers_in_ordinary_tokens_are_text_and_its_tags_stop_nothing(model):
    model.parsers = ("kimi_k3", "kimi_k3")
    quoted = "<|close|>think<|sep|>"
    pieces = ["<|open|>", b"think", "<|sep|>", quoted.encode(), "<|close|>", b"think", "<|sep|>"]
    pieces += ["<|open|>", b"response", "<|sep|>", b"A"]
    [reply] = model.play((pieces, {"stop": ["response"]}))
    assert reply["parts"] == [("reasoning", quoted), ("text", "A")]
    assert reply["reasoning_tokens"] == 5
