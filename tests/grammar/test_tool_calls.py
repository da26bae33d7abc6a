"""Forced calls, strict tools and thinking budgets in each syntax, from a random model."""

import json
import re
from types import SimpleNamespace

import anthropic
import jsonschema
import openai
import pytest
from fixed_output import DSML, GEMMA, GLM_TAGS, KIMI, MISTRAL
from server import Server
from tiny_llama import IM_END, write_tiny_llama

from .clients import (
    HELLO,
    MODEL,
    anthropic_client,
    bias,
    function,
    openai_client,
    record,
    schema_format,
)

pytestmark = pytest.mark.xdist_group("tool_calls")

TAGS = ["<think>", "</think>", "<tool_call>", "</tool_call>"]
HARMONY = ["<|channel|>", "<|message|>", "<|constrain|>", "<|start|>", "<|end|>"]
# The two parsers, the markers that are single tokens, whether they are special, and what draws the
# model into reasoning and into a call.
SYNTAXES = {
    "hermes": ("qwen3", TAGS, False, "<think>", "<tool_call>"),
    "qwen3_coder": ("qwen3", TAGS, True, "<think>", "<tool_call>"),
    "jamba": ("qwen3", [*TAGS[:2], "<tool_calls>"], True, "<think>", "<tool_calls>"),
    "llama3_json": ("qwen3", ["<|python_tag|>", "<think>"], True, "<think>", "<|python_tag|>"),
    "mistral": ("qwen3", [*TAGS[:2], *MISTRAL], True, "<think>", "[TOOL_CALLS]"),
    "gemma4": ("gemma4", GEMMA, True, "<|channel>", "<|tool_call>"),
    "glm47": ("glm45", [*TAGS[:2], *GLM_TAGS], False, "<think>", "<tool_call>"),
    "deepseek_v4": ("deepseek_v4", [*TAGS[:2], DSML], True, "<think>", "<"),
    "kimi_k3": ("kimi_k3", KIMI, True, "t", "<|open|>"),
    "openai": ("openai_gptoss", HARMONY, True, "a", "c"),
}
COLOUR = {"enum": ["red", "dark blue"]}
PAINT = record(
    "note",
    colour={"$ref": "#/$defs/colour"},
    coats={"type": ["integer", "null"], "minimum": 1, "maximum": 3},
    code={"type": "string", "pattern": "^[A-C]{2}$"},
    name={"type": "string", "minLength": 1, "maxLength": 5},
    mix={"type": "array", "items": {"$ref": "#/$defs/colour"}, "maxItems": 2},
    note={"type": "string", "maxLength": 3},
) | {"$defs": {"colour": COLOUR}}
SCHEMAS = {"paint": PAINT, "wait": record()}
TOOLS = [function(name, schema) for name, schema in SCHEMAS.items()]
STRICT = [function(name, schema, strict=True) for name, schema in SCHEMAS.items()]
LOOSE = record(tags={"type": "array", "items": COLOUR, "contains": COLOUR, "maxItems": 2})
BUDGET = 6
READ = record(
    "tags",
    offset={"type": "integer", "minimum": 0},
    limit={"type": "number", "exclusiveMinimum": 0, "maximum": 1},
    text={"type": "string", "minLength": 20, "maxLength": 200},
    empty={"type": "string"},
    all={"type": "boolean"},
    tags={"type": "array", "items": {"type": "string"}, "uniqueItems": True},
)
TEXT = ' say "hi"\n  </parameter>\n</function-list> <parameter=limit> é\\\n'
WANTED = {"text": TEXT, "tags": ["b", "a"], "limit": 5e-07, "all": True, "empty": "", "offset": 3}
# Each is one token, which a model that wants it writes if its grammar lets it.
WANTED_JSON = json.dumps(WANTED, indent=24)
WANTED_XML = "".join(
    f"<parameter={name}>\n{value if name != 'tags' else json.dumps(value)}\n</parameter>\n"
    for name, value in WANTED.items()
).replace("empty>\n\n", "empty>\n")


def write_model(folder, markers, special):
    write_tiny_llama(folder)
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    vocabulary, added = tokenizer["model"]["vocab"], tokenizer["added_tokens"]
    for id_, marker in enumerate(markers, IM_END + 1):
        vocabulary[marker] = vocabulary.pop(f"\u0120w{id_}")
        added.append(added[0] | {"id": id_, "content": marker, "special": special})
    for id_, text in enumerate([WANTED_JSON, WANTED_XML], IM_END + 1 + len(markers)):
        vocabulary[text] = vocabulary.pop(f"\u0120w{id_}")
        added.append(added[0] | {"id": id_, "content": text, "special": False})
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    return folder


@pytest.fixture(scope="module", params=SYNTAXES)
def model(request, tmp_path_factory, device):
    reasoning, markers, special, think, call = SYNTAXES[request.param]
    folder = write_model(tmp_path_factory.mktemp("model"), markers, special)
    parsers = ["--tool-call-parser", request.param, "--reasoning-parser", reasoning]
    with (
        Server(folder, "--served-model-name", MODEL, "--device", device, *parsers) as server,
        openai_client(server) as client,
        anthropic_client(server) as claude,
    ):

        def steer(thinks=-30, calls=0, ends=8, wants=-100):
            weights = {think: thinks, call: calls, "<|im_end|>": ends, "\r": -9, " ": -9}
            weights |= {WANTED_JSON: wants, WANTED_XML: wants}
            sampling = {"seed": 1, "temperature": 2, "logit_bias": bias(folder, weights)}
            if "<|end|>" in markers:
                sampling["logit_bias"] |= bias(folder, {"<|end|>": 8 if thinks < 0 else -30})
            if "<|close|>" in markers:  # It ends the thought and the text, and may lead to a call.
                ending = {"<|close|>": ends + 1 if thinks < 0 else -30}
                sampling["logit_bias"] |= bias(folder, ending)
            if DSML in markers:  # It must follow the "<".
                sampling["logit_bias"] |= bias(folder, {DSML: 2 * calls})
            return sampling | {"thinking_token_budget": BUDGET}

        def chat(sampling=None, n=6, **fields):
            body = sampling or steer()
            return client.chat.completions.create(
                model=MODEL, messages=HELLO, n=n, max_tokens=1500, extra_body=body, **fields
            )

        yield SimpleNamespace(
            syntax=request.param, chat=chat, steer=steer, client=client, claude=claude
        )


def checked_calls(choice):
    calls = [call.function for call in choice.message.tool_calls or []]
    for call in calls:
        jsonschema.validate(json.loads(call.arguments), SCHEMAS[call.name])
    return [call.name for call in calls]


def test_a_required_call_is_to_any_tool_and_fits_it(model):
    choices = model.chat(tools=TOOLS, tool_choice="required", n=12).choices
    assert all(c.finish_reason == "tool_calls" and not c.message.content for c in choices)
    assert {name for choice in choices for name in checked_calls(choice)} == set(SCHEMAS)


@pytest.mark.parametrize("strict", [False, True])
def test_a_forced_call_keeps_the_values_and_the_order_that_the_model_wants(model, strict):
    if model.syntax in ["gemma4", "glm47", "deepseek_v4", "kimi_k3"]:
        pytest.skip("one token cannot hold arguments whose quotes or tags are tokens")
    tools = [function("read", READ, strict=strict)]
    named = {"type": "function", "function": {"name": "read"}}
    for choice in model.chat(model.steer(wants=100), tools=tools, tool_choice=named).choices:
        arguments = json.loads(choice.message.tool_calls[0].function.arguments)
        assert list(arguments.items()) == list(WANTED.items())


@pytest.mark.parametrize(
    "fields",
    [
        {"regex": "[a-c]{3}!"},
        {"grammar": 'root ::= letter{3} "!"\nletter ::= [a-c]'},
        {"structural_tag": {"format": {"type": "regex", "pattern": "[a-c]{3}!"}}},
    ],
)
def test_a_grammar_holds_for_the_text_after_the_reasoning(model, fields):
    for thinks in [-30, 30]:
        for choice in model.chat(model.steer(thinks) | fields | {"ignore_eos": True}).choices:
            assert re.fullmatch("[a-c]{3}!", choice.message.content)
            assert thinks < 0 or choice.message.reasoning_content


def test_parallel_calls_can_be_switched_off(model):
    def counts(**fields):
        only = {"mode": "required", "tools": [function("wait", {})]}
        choice = {"type": "allowed_tools", "allowed_tools": only}
        reply = model.chat(model.steer(ends=0), tools=TOOLS, tool_choice=choice, n=8, **fields)
        return {len(checked_calls(choice)) for choice in reply.choices}

    assert counts(parallel_tool_calls=False) == {1}
    assert (max(counts()) > 1) == (model.syntax != "openai")


def test_a_named_call_follows_reasoning_that_the_budget_ends(model):
    named = {"type": "function", "function": {"name": "paint"}}
    for choice in model.chat(model.steer(thinks=30), tools=TOOLS, tool_choice=named).choices:
        assert checked_calls(choice) == ["paint"]
        assert choice.message.reasoning_content


def test_strict_tools_leave_the_choice_to_the_model(model):
    eager = model.chat(model.steer(calls=13, ends=9), tools=STRICT, n=12, parallel_tool_calls=False)
    assert "paint" in [name for choice in eager.choices for name in checked_calls(choice)]
    shy = model.chat(model.steer(calls=-30), tools=STRICT)
    assert any(choice.message.content and not checked_calls(choice) for choice in shy.choices)


def test_beside_a_format_a_reply_is_json_or_a_call(model):
    fields = {"tools": STRICT, "response_format": schema_format(COLOUR), "n": 24}
    choices = model.chat(**fields, parallel_tool_calls=False).choices
    texts = [choice.message.content for choice in choices if not checked_calls(choice)]
    assert 0 < len(texts) < len(choices)
    assert all(json.loads(text) in COLOUR["enum"] for text in texts)


def test_only_a_strict_tool_is_refused_for_what_cannot_be_enforced(model):
    broken = {"properties": {"a": {"type": "text"}}}
    for schema in [LOOSE, broken]:
        with pytest.raises(openai.BadRequestError, match="at #/properties/") as refusal:
            model.chat(tools=[TOOLS[1], function("f", schema, strict=True)])
        assert refusal.value.param == "tools[1].function.parameters"
    forced = {"tool_choice": "required", "parallel_tool_calls": False, "n": 1}
    (call,) = model.chat(tools=[function("f", LOOSE)], **forced).choices[0].message.tool_calls
    assert set(json.loads(call.function.arguments)["tags"]) <= set(COLOUR["enum"])
    (call,) = model.chat(tools=[function("f", broken)], **forced).choices[0].message.tool_calls
    assert call.function.name == "f"


def test_a_budget_alone_ends_the_reasoning_and_then_leaves_the_model_free(model):
    if model.syntax in ["openai", "gemma4", "kimi_k3"]:
        pytest.skip("only a grammar makes a random model write the words that open its reasoning")
    fields = {"model": MODEL, "messages": HELLO, "max_tokens": 40}
    counts = []
    for budget in [0, BUDGET]:
        body = model.steer(thinks=13, ends=-30) | {"thinking_token_budget": budget}
        for seed in range(8):
            reply = model.client.chat.completions.create(**fields, extra_body=body | {"seed": seed})
            if used := reply.usage.completion_tokens_details.reasoning_tokens:
                counts.append(used - budget)
                assert reply.choices[0].message.content
    tags = 1 + (len("</think>") if model.syntax == "llama3_json" else 1)
    assert len(counts) >= 2
    assert max(counts) == tags


def test_anthropic_forces_calls_and_formats(model):
    tools = [{"name": name, "input_schema": schema} for name, schema in SCHEMAS.items()]
    fields = {"model": MODEL, "messages": HELLO, "max_tokens": 1500}
    fields |= {"thinking": {"type": "enabled", "budget_tokens": BUDGET}}
    fields |= {"extra_body": model.steer(thinks=30)}
    one = {"disable_parallel_tool_use": True}
    for choice in [{"type": "any"} | one, {"type": "tool", "name": "paint"} | one]:
        with model.claude.messages.stream(**fields, tools=tools, tool_choice=choice) as stream:
            message = stream.get_final_message()
        thinking, call = message.content
        assert (thinking.type, message.stop_reason) == ("thinking", "tool_use")
        jsonschema.validate(call.input, SCHEMAS[choice.get("name", call.name)])

    def ask(schema):
        output = {"format": {"type": "json_schema", "schema": schema}}
        return model.claude.messages.create(**fields, output_config=output)

    jsonschema.validate(json.loads(ask(PAINT).content[-1].text), PAINT)
    with pytest.raises(anthropic.BadRequestError, match="output_config.format.schema.*contains"):
        ask(LOOSE)


def test_responses_forces_calls_and_formats(model):
    tools = [{"type": "function", "name": "paint", "parameters": PAINT, "strict": True}]
    tools.append({"type": "function", "name": "wait", "parameters": None, "strict": False})
    fields = {"model": MODEL, "input": "Hello", "extra_body": model.steer(thinks=30)}
    named = {"type": "function", "name": "paint"}
    allowed = {"type": "allowed_tools", "mode": "required", "tools": [named]}
    for choice in ["required", named, allowed]:
        forced = {"tools": tools, "tool_choice": choice, "parallel_tool_calls": False}
        *_, last = model.client.responses.create(**fields, **forced, stream=True)
        reasoning, call = last.response.output
        assert reasoning.type == "reasoning"
        assert last.response.to_dict()["tool_choice"] == choice
        assert choice == "required" or call.name == "paint"
        jsonschema.validate(json.loads(call.arguments), SCHEMAS[call.name])
    text = {"format": {"type": "json_schema", "name": "paint", "schema": PAINT}}
    response = model.client.responses.create(**fields, text=text)
    assert response.text.format.schema_ == PAINT
    jsonschema.validate(json.loads(response.output_text), PAINT)
