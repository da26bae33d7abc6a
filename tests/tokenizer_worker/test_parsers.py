"""Fixed model output, through the real detokenizer, stop strings and parsers."""

import json
import random
import re

import pytest
from fixed_output import (
    CHATML,
    DSML,
    GEMMA,
    GLM_TAGS,
    KIMI,
    MISTRAL,
    QUESTION,
    SPECIAL,
    dsml,
    element,
    tool,
)

STRING = {"type": "string"}
TOOLS = [tool("weather", city=STRING, days={"type": "integer"}), tool("now")]
PARSERS = {
    "hermes": ("qwen3", "hermes"),
    "xml": ("qwen3", "qwen3_coder"),
    "nemotron": ("qwen3", "nemotron_json"),
    "jamba": ("qwen3", "jamba"),
    "llama": ("none", "llama3_json"),
    "harmony": ("openai_gptoss", "openai"),
    "mistral": ("qwen3", "mistral"),
    "mistral-list": ("qwen3", "mistral"),
    "gemma": ("gemma4", "gemma4"),
    "glm": ("glm45", "glm47"),
    "deepseek": ("deepseek_v4", "deepseek_v4"),
    "kimi": ("kimi_k3", "kimi_k3"),
}
ARGUMENTS = '{"city": "Tromsø \\"😀\\" <b>}", "days": 2}'
WEATHER = [("call", "weather"), ("arguments", ARGUMENTS)]
NOW = [("call", "now"), ("arguments", "{}")]
LEAD = [("reasoning", "Hm.\n\nSo."), ("text", "Let me see.")]
THINK = "<think>\nHm.\n\nSo.\n</think>\n\nLet me see.\n"
TAGS = ["think", "tool_call", "TOOLCALL", "tool_calls"]
REPLIES = {
    "hermes": f'{THINK}<tool_call>\n{{"name": "weather", "arguments": {ARGUMENTS}}}\n</tool_call>\n'
    '<tool_call>\n{"name": "now", "arguments": {}}\n</tool_call>',
    "xml": f'{THINK}\n<tool_call>\n<function=weather>\n<parameter=city>\nTromsø "😀" <b>}}\n'
    "</parameter>\n<parameter=days>\n2\n</parameter>\n</function>\n</tool_call>\n"
    "<tool_call>\n<function=now>\n</function>\n</tool_call>",
    "nemotron": f'{THINK}<TOOLCALL>[{{"name": "weather", "arguments": {ARGUMENTS}}}, '
    '{"name": "now", "arguments": {}}]</TOOLCALL>',
    "jamba": f'{THINK}<tool_calls>\n[\n    {{"name": "weather", "arguments": {ARGUMENTS}}},\n'
    '    {"name": "now", "arguments": {}}\n]\n</tool_calls>',
    "llama": f'Let me see.<|python_tag|>{{"name": "weather", "parameters": {ARGUMENTS}}}; '
    '{"name": "now", "parameters": {}}',
    "harmony": "<|channel|>analysis<|message|>Hm.\n\nSo.<|end|>"
    "<|start|>assistant<|channel|>commentary<|message|>Let me see.<|end|>"
    "<|start|>assistant<|channel|>commentary to=functions.weather <|constrain|>json"
    f"<|message|>{ARGUMENTS}<|call|>"
    "<|start|>assistant to=functions.now<|channel|>commentary json<|message|>{}<|call|>",
    "mistral": f"{THINK}[TOOL_CALLS]weather[CALL_ID]a1b2c3d4e[ARGS]{ARGUMENTS}"
    "[TOOL_CALLS]now[ARGS]{}",
    "mistral-list": f'{THINK}[TOOL_CALLS] [{{"name": "weather", "arguments": {ARGUMENTS}, '
    '"id": "a1b2c3d4e"}, {"name": "now", "arguments": {}}]',
    "gemma": "<|channel>thought\nHm.\n\nSo.\n<channel|>Let me see.<|tool_call>call:weather"
    '{city: <|"|>Tromsø "😀" <b>}<|"|>, days: 2}<tool_call|><|tool_call>call:now{}<tool_call|>',
    "glm": f'{THINK}<tool_call>weather<arg_key>city</arg_key><arg_value>Tromsø "😀" <b>}}'
    "</arg_value><arg_key>days</arg_key><arg_value>2</arg_value></tool_call>"
    "<tool_call>now</tool_call>",
    "deepseek": f'{THINK}\n<{DSML}tool_calls>\n<{DSML}invoke name="weather">\n'
    + dsml("parameter", 'Tromsø "😀" <b>}', ' name="city" string="true"')
    + "\n"
    + dsml("parameter", "2", ' name="days" string="false"')
    + f'\n</{DSML}invoke>\n<{DSML}invoke name="now">\n\n</{DSML}invoke>\n</{DSML}tool_calls>',
    "kimi": element("think", "Hm.\n\nSo.")
    + element("response", "Let me see.")
    + '<|open|>tools<|sep|><|open|>call tool="weather" index="1"<|sep|>'
    + element("argument", 'Tromsø "😀" <b>}', ' key="city" type="string"')
    + element("argument", "2", ' key="days" type="number"')
    + "<|close|>call<|sep|>"
    + element("call", "", ' tool="now" index="2"')
    + "<|close|>tools<|sep|><|close|>message<|sep|>",
}


def lead(syntax):
    return LEAD[1:] if syntax == "llama" else LEAD


@pytest.fixture(params=PARSERS)
def syntax(request, model):
    model.parsers = PARSERS[request.param]
    return request.param


MARKERS = [f"<{end}{name}>" for name in TAGS for end in ["", "/"]] + GEMMA + MISTRAL
MARKERS += [*GLM_TAGS[2:], DSML]


@pytest.mark.parametrize("tags", [[], MARKERS])
def test_reasoning_text_and_parallel_calls_whether_or_not_tags_are_special(syntax, model, tags):
    model.special = SPECIAL + tags
    assert model.parts(REPLIES[syntax], tools=TOOLS) == lead(syntax) + WEATHER + NOW


def test_arguments_stream_as_they_are_generated(syntax, model):
    deltas = model.reply(REPLIES[syntax], tools=TOOLS)["deltas"]
    assert all([["arguments", letter]] in deltas for letter in "romsø😀")


def test_at_most_one_call_ends_the_reply_after_it(syntax, model):
    reply = model.reply(REPLIES[syntax], tools=TOOLS, calls="AT_MOST_ONE", finish="length")
    assert (reply["parts"], reply["finish"]) == (lead(syntax) + WEATHER, "stop")
    before_second = REPLIES[syntax][: REPLIES[syntax].index("now")]
    assert reply["tokens"] < len(model.split(before_second, lambda: 1))


@pytest.mark.parametrize("settings", [{}, {"tools": TOOLS, "calls": "NO_CALLS"}])
def test_without_tools_nothing_is_a_call(syntax, model, settings):
    kind, text = model.parts(REPLIES[syntax], **settings)[-1]
    assert kind == "text" and "Tromsø" in text


def test_a_reply_cut_anywhere_in_a_call_shows_no_markup(syntax, model):
    text = REPLIES[syntax]
    ends = range(text.index("weather"), text.index("days") + 10)
    # Half a special token would be other tokens, which are text.
    whole = [match.span() for token in KIMI for match in re.finditer(re.escape(token), text)]
    ends = [end for end in ends if not any(start < end < stop for start, stop in whole)]
    request = {"tools": TOOLS, "finish": "length"}
    for reply in model.play(*((model.split(text[:end], lambda: 3), request) for end in ends)):
        assert reply["finish"] == "length"
        parts = reply["parts"]
        assert parts[: len(lead(syntax))] == lead(syntax)
        call = dict(parts[len(lead(syntax)) :])
        assert call.pop("call", "weather") == "weather"
        assert ARGUMENTS.startswith(call.pop("arguments", ""))
        assert not call
    assert "Tromsø" in parts[-1][1]


def test_any_split_gives_the_result_of_none(syntax, model):
    rng = random.Random(5)
    fragments = [f for text in REPLIES.values() for f in text.replace("<", "\0<").split("\0")]
    fragments += ["\n", " ", "<", "{", "}", '"', "\\", "é😀", "to=", "None", "STOP"]
    fragments += ["'", ",", "]", ">", "</think>", "<channel|>", "<|message|>", "final ", *KIMI]
    scripts = []
    for _ in range(300):
        text = REPLIES[syntax]
        for _ in range(rng.randrange(5)):
            at = rng.choice([0, len(text), *rng.choices(range(len(text) + 1), k=5)])
            text = text[:at] + rng.choice(fragments) + text[at + rng.choice([0, 0, 1, 9, 60]) :]
        request = {
            "tools": TOOLS,
            "finish": rng.choice(["stop", "length"]),
            "calls": rng.choice(["ANY_NUMBER", "ANY_NUMBER", "AT_MOST_ONE"]),
            "stop": rng.choice([[], [], ["STOP"], ["\n<x"], ["see.\n<"]]),
        }
        for low, high in [(9999, 9999), (1, 1), (1, 4), (1, 30)]:
            pieces = model.split(text, lambda low=low, high=high: rng.randint(low, high))
            scripts.append((pieces, request))
    results = [(r["parts"], r["finish"], r["stop_string"]) for r in model.play(*scripts)]
    for at, result in enumerate(results):
        assert result == results[at - at % 4], scripts[at]
    assert len({str(result) for result in results}) > 100


UNITS = ["x", "\n", "<tool_call>", "\n</parameter> ", '{"name": "', "[TOOL_CALLS]", "call:now{a:b,"]
UNITS += ["\n</param>x<param><parameter=z>", "<function=now><parameter=a>x</tool_call> y"]
UNITS += [f"</arg_value> </tool_call>x<{DSML}calls> "]


@pytest.mark.parametrize("unit", UNITS)
def test_time_is_linear_in_the_output(syntax, model, unit):
    """The run is put in reasoning, text and arguments. Quadratic work would take 64 times more."""

    def script(size):
        run, text = unit * (size // len(unit)), REPLIES[syntax]
        for word in ["Hm.", "see.", "Troms"]:
            text = text.replace(word, word + run)
        return model.split(text, lambda: 64), {"tools": TOOLS}

    small, large = model.play(script(20_000), script(160_000))
    assert large["seconds"] < 24 * small["seconds"] + 0.02


@pytest.mark.parametrize(
    "text",
    [
        "Write <tool_call> and then the call.",
        "It ends with <tool_call>",
        '<tool_call>\n{"colour": 1} <tool_call> </tool_call> a <b <tool\n',
        "Say <function=other> or <function= x>, and <think>not</think> this.",
        '{"name": "Alice", "parameters": {}}',
        "<TOOLCALL>[1] and <tool_calls> [] are lists.",
        "  total = 3",
        "Write <function=now> first, or [TOOL_CALLS] and a name, or <|tool_call> as I recall: now.",
        f'Write <{DSML}tool_calls> and <{DSML}invoke name="now"> or <tool_call>now first.',
        'It has {"name": "now", "version": 1} and {"name": "now"} in it.',
        '{"steps": [{"name": "now", "parameters": {}}]}',
    ],
)
def test_prose_that_mentions_markup_is_text(syntax, model, text):
    assert model.parts(text, tools=TOOLS) == [("text", text)]


def test_prose_after_a_mention_streams_at_once(syntax, model):
    assert [["text", "p"]] in model.reply("Use <tool_call> to zip.", tools=TOOLS)["deltas"]


def test_a_stop_string_ends_reasoning_and_is_removed(syntax, model):
    reply = model.reply(REPLIES[syntax], tools=TOOLS, stop=["m.\n\nS", "analysis", "me see"])
    expected = ([("text", "Let ")], "me see")
    if syntax != "llama":
        expected = ([("reasoning", "H")], "m.\n\nS")
    assert (reply["parts"], reply["stop_string"]) == expected


@pytest.mark.parametrize(
    ("call", "arguments"),
    [
        ('{"arguments": {"name": "x"}, "id": 7, "name": "now"}', '{"name": "x"}'),
        ('{"name": "now", "arguments": "{\\"a\\": 1}"}', '{"a": 1}'),
        ('{"name": "now", "arguments": null}', "{}"),
        ('{"name": "now"}}', "{}"),
        ('{"name": "now", "arguments": {"a": [1]}\n', '{"a": [1]}'),
        ('{"name": "now", "arguments": {"a": "\n</tool_call>"}}', '{"a": "\\n</tool_call>"}'),
    ],
)
def test_hermes_calls_as_models_bend_them(model, call, arguments):
    model.parsers = PARSERS["hermes"]
    parts = model.parts(f"<tool_call>{call}</tool_call>\nDone", tools=TOOLS)
    assert parts == [("call", "now"), ("arguments", arguments), ("text", "Done")]


LEFT_OUT = object()
DEFINITIONS = {
    "count": {"type": "integer"},
    "Id<User>": {"type": "string"},
    "loop": {"anyOf": [{"$ref": "#/$defs/loop"}, {"type": "boolean"}]},
}


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        (STRING, "    indented\n", "    indented\n"),
        (STRING, "\n\na\\\t\x01", "\n\na\\\t\x01"),
        (STRING, "007", "007"),
        (STRING, "None", "None"),
        (STRING, "", ""),
        (STRING, "a\n</parameter>\nb</function>", "a\n</parameter>\nb</function>"),
        ({"type": ["string", "null"]}, "None", None),
        ({"type": ["string", "null"]}, "nullable", "nullable"),
        ({"anyOf": [{"type": "integer"}, {"type": "null"}]}, "null", None),
        ({"type": "integer", "nullable": True}, "None", None),
        ({"type": "integer"}, "", LEFT_OUT),
        ({"type": "integer"}, " 007", 7),
        ({"type": "integer"}, "many", "many"),
        ({"type": "number"}, "-1.5e3", -1500.0),
        ({"type": ["integer", "string"]}, "12", 12),
        ({"type": ["integer", "string"]}, "1.5", "1.5"),
        ({"type": "array"}, '[1, {"a": "é"}]', [1, {"a": "é"}]),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"$ref": "#/$defs/count"}, "03", 3),
        ({"$ref": "#/$defs/Id%3CUser%3E"}, "42", "42"),
        ({"$ref": "#/$defs/loop"}, "True", True),
        ({"$ref": "#/$defs/loop"}, "3", "3"),
        ({"$ref": "#/nowhere", "type": 4, "anyOf": 1}, "[3]", [3]),
    ],
)
def test_xml_values_are_typed_by_the_schema(model, schema, text, value):
    model.parsers = PARSERS["xml"]
    declared = tool("f", p=schema)
    declared["function"]["parameters"]["$defs"] = DEFINITIONS
    call = f"<tool_call>\n<function=f>\n<parameter=p>\n{text}\n</parameter>\n</function>"
    _, (_, arguments) = model.parts(call + "\n</tool_call>", tools=[declared])
    assert repr(json.loads(arguments)) == repr({} if value is LEFT_OUT else {"p": value})


@pytest.mark.parametrize(
    "left_out", ["<tool_call>\n", "</parameter>\n", "</function>\n", "\n</function>\n</tool_call>"]
)
def test_xml_calls_with_tags_left_out(model, left_out):
    model.parsers = PARSERS["xml"]
    call = REPLIES["xml"][REPLIES["xml"].index("<tool") : REPLIES["xml"].rindex("\n<tool")]
    assert model.parts(call.replace(left_out, ""), tools=TOOLS) == WEATHER


@pytest.mark.parametrize(
    ("opening", "prefill", "text", "parts"),
    [
        ("<think>\n", None, "a\n</think>\n\nb", [("reasoning", "a"), ("text", "b")]),
        ("<think>\n", None, "<think>\na</think>b", [("reasoning", "a"), ("text", "b")]),
        ("<think>\n", None, "never closed", [("reasoning", "never closed")]),
        ("<think>\n\n</think>\n\n", None, "a</think>", [("text", "a</think>")]),
        ("", None, "\n<think>\n\n</think>\n\n b", [("text", " b")]),
        ("", None, "a</think>", [("text", "a</think>")]),
        ("", "<think>\nSo", " a</think>b", [("reasoning", " a"), ("text", "b")]),
        ("", "<think>a</think>So", "\nb", [("text", "\nb")]),
        ("", "The tag <think>", " opens", [("text", " opens")]),
    ],
)
def test_reasoning_starts_where_the_prompt_leaves_off(model, opening, prefill, text, parts):
    model.parsers = PARSERS["hermes"]
    model.template = CHATML + opening
    messages = [{"role": "user", "content": "<think>"}]
    messages += [{"role": "assistant", "content": prefill}] * bool(prefill)
    assert model.parts(text, messages=messages, **{"continue": bool(prefill)}) == parts


def test_reasoning_tokens_are_the_block_with_its_tags(model):
    model.parsers, model.special = PARSERS["hermes"], ["<think>", "</think>"]
    reply = model.reply("<think>abc</think>de")
    assert (reply["reasoning_tokens"], reply["tokens"]) == (5, 7)


def test_harmony_markers_in_ordinary_tokens_are_text(model):
    model.parsers = PARSERS["harmony"]
    pieces = ["<|channel|>", b"final", "<|message|>", b"<|end", b"|>", "<|im_start|>", b"!"]
    assert model.play((pieces, {}))[0]["parts"] == [("text", "<|end|>!")]


def test_harmony_prefill_goes_on_in_its_channel(model, shared_checkpoints):
    model.use_template_of(shared_checkpoints / "openai--gpt-oss-20b")
    messages = [QUESTION, {"role": "assistant", "content": "Up"}]
    assert model.parts(" to=x", messages=messages, **{"continue": True}) == [("text", " to=x")]


@pytest.mark.parametrize(("name", "tag"), [("nemotron", "<TOOLCALL>"), ("jamba", "<tool_calls>")])
def test_a_list_of_calls_is_known_by_the_templates_tag(model, name, tag):
    model.template, model.parsers = CHATML + f"{{# <think> {tag} #}}", ()
    parts = model.parts(REPLIES[name] + "\n[Done]", tools=TOOLS)
    assert parts == [*LEAD, *WEATHER, *NOW, ("text", "[Done]")]


def test_none_parses_nothing(model):
    model.template, model.parsers = CHATML + "{# <think> <tool_call> #}", ("none", "none")
    assert model.parts(REPLIES["hermes"], tools=TOOLS) == [("text", REPLIES["hermes"])]
    model.parsers = ()
    assert model.parts(REPLIES["hermes"], tools=TOOLS) == LEAD + WEATHER + NOW


@pytest.mark.parametrize(
    ("parsers", "message"),
    [(("x", ""), "--reasoning-parser.*qwen3.*none"), (("", "x"), "--tool-call-parser.*hermes")],
)
def test_an_unknown_parser_is_refused_with_the_known_ones(model, parsers, message):
    model.parsers = parsers
    with pytest.raises(ValueError, match=message):
        model.parts("Hi")
