"""Published chat templates, held against transformers' rendering of them."""

import json

import pytest
from fixed_output import QUESTION, tool
from transformers.utils.chat_template_utils import render_jinja_template

QWEN3, QWEN35, QWEN36 = "Qwen--Qwen3-4B", "Qwen--Qwen3.5-27B", "Qwen--Qwen3.6-35B-A3B"
QWEN38, GRANITE = "Qwen--Qwen3.8-27B-FP8", "ibm-granite--granite-4.0-h-tiny"
LLAMA, GPT_OSS = "meta-llama--Llama-3.1-8B-Instruct", "openai--gpt-oss-20b"
NEXT, DEEPSEEK = "Qwen--Qwen3-Next-80B-A3B-Instruct", "deepseek-ai--DeepSeek-V4-Flash"
ALL = [QWEN3, NEXT, QWEN35, QWEN36, QWEN38, GRANITE, LLAMA, GPT_OSS]
TOOLS = [tool("weather", city={"type": "string"}, days={"type": "array"}), tool("now")]
ARGUMENTS = {"city": '  "Tromsø"\n007', "days": [1, None]}


def say(role, content, **rest):
    return {"role": role, "content": content, **rest}


def call(name, arguments):
    return {"id": name, "type": "function", "function": {"name": name, "arguments": arguments}}


def calling(*calls, content="", **rest):
    return say("assistant", content, tool_calls=list(calls), **rest)


def result(name):
    return say("tool", f"Result of {name}", tool_call_id=name)


@pytest.fixture
def oracle(checkpoint, model, shared_checkpoints):
    model.use_template_of(shared_checkpoints / checkpoint)

    def oracle(messages, add_generation_prompt=True, **rest):
        rest |= {"chat_template": model.template, "add_generation_prompt": add_generation_prompt}
        return render_jinja_template([messages], **rest)[0][0]

    return oracle


@pytest.mark.parametrize("checkpoint", ALL)
def test_what_the_template_writes_is_read_back_by_the_parsers_it_chooses(checkpoint, model, oracle):
    thinks = checkpoint not in [NEXT, GRANITE, LLAMA]
    message = calling(call("weather", ARGUMENTS), reasoning_content="Hm.", thinking="Hm.")
    prompt = oracle([QUESTION], tools=TOOLS)
    whole = oracle([QUESTION, message], tools=TOOLS, add_generation_prompt=False)
    assert whole.startswith(prompt)
    output = whole.removeprefix(prompt).rstrip().removesuffix("<|end_of_text|>")
    *parts, (_, arguments) = model.parts(output, tools=TOOLS)
    assert parts == [("reasoning", "Hm.")] * thinks + [("call", "weather")]
    assert json.loads(arguments) == ARGUMENTS


@pytest.mark.parametrize("checkpoint", ALL)
def test_a_tool_loop_reaches_the_template_in_its_own_form(checkpoint, model, oracle):
    weather, now = call("weather", ARGUMENTS), call("now", {})
    rest = {"content": "Wait.", "reasoning_content": "Hm."}
    sent = calling(call("weather", json.dumps(ARGUMENTS)), call("now", ""), **rest)
    turns = [calling(weather, now, **rest), result("now"), result("weather")]
    if checkpoint in [LLAMA, GPT_OSS]:
        first = calling(weather, thinking="Hm.\n\nWait.")
        turns = [first, result("weather"), calling(now), result("now")]
    prompt = model.prompt([QUESTION, sent, result("now"), result("weather")], tools=TOOLS)
    assert prompt == oracle([QUESTION, *turns], tools=TOOLS)


@pytest.mark.parametrize("checkpoint", ALL)
def test_a_cut_call_and_a_bare_tool_do_not_fail_the_template(model, oracle):
    tools = [{"type": "function", "function": {"name": "now"}}]
    messages = [QUESTION, calling(call("now", '{"zone": "U')), result("now")]
    assert "Result of now" in model.prompt(messages, tools=tools)


@pytest.mark.parametrize("checkpoint", [QWEN36, LLAMA])
def test_no_calls_hides_the_tools(model, oracle):
    assert model.prompt([QUESTION], tools=TOOLS, calls="NO_CALLS") == oracle([QUESTION])


@pytest.mark.parametrize("checkpoint", ALL)
def test_a_late_system_message_is_folded_only_where_it_must_be(checkpoint, model, oracle):
    answer, loop = say("assistant", "Snow."), calling(call("now", {}))
    sent = [say("system", "A"), say("system", "B"), QUESTION, say("system", "C"), answer]
    sent += [say("system", "D"), QUESTION, loop, result("now"), say("system", "E")]
    expected = sent
    if checkpoint in [QWEN35, QWEN36, QWEN38, GPT_OSS]:
        expected = [say("system", "A\n\nB"), say("user", "Weather?\n\nC"), answer]
        expected += [say("user", "D\n\nWeather?"), loop, say("tool", "Result of now\n\nE")]
    assert model.prompt(sent) == oracle(expected)


@pytest.mark.parametrize("checkpoint", ALL)
def test_a_developer_message_is_a_system_message(model, oracle):
    prompt = model.prompt([say("developer", "Be brief."), QUESTION])
    assert prompt == oracle([say("system", "Be brief."), QUESTION])


@pytest.mark.parametrize("checkpoint", ALL)
def test_a_prefill_is_continued_as_in_transformers(model, oracle):
    for prefill in ["It is", "It is \n", ""]:
        messages = [QUESTION, say("assistant", prefill)]
        expected = oracle(messages, add_generation_prompt=False, continue_final_message=True)
        assert model.prompt(messages, **{"continue": True}) == expected


def test_only_the_assistant_is_continued(model):
    with pytest.raises(ValueError, match="from the assistant"):
        model.prompt([QUESTION], **{"continue": True})


@pytest.mark.parametrize(
    ("checkpoint", "settings", "variables"),
    [
        (QWEN3, {"thinking": False}, {"enable_thinking": False}),
        (QWEN36, {"thinking": False, "effort": "low"}, {"enable_thinking": False}),
        (QWEN36, {"thinking": False, "arguments": {"enable_thinking": True}}, {}),
        (QWEN38, {"effort": "minimal"}, {"reasoning_effort": "low"}),
        (QWEN38, {"effort": "medium"}, {"reasoning_effort": "medium"}),
        (QWEN38, {"effort": "high"}, {"reasoning_effort": "xhigh"}),
        (GPT_OSS, {"effort": "xhigh"}, {"reasoning_effort": "high"}),
        (GPT_OSS, {"thinking": False}, {"reasoning_effort": "low"}),
        (GPT_OSS, {"thinking": True}, {}),
        (GPT_OSS, {"effort": "low", "arguments": {"reasoning_effort": "medium"}}, {}),
        (DEEPSEEK, {"thinking": True, "effort": "low"}, {"thinking": True}),
        (
            DEEPSEEK,
            {"thinking": True, "effort": "max"},
            {"thinking": True, "reasoning_effort": "max"},
        ),
        ("google--gemma-4-26B-A4B-it", {"thinking": True}, {"enable_thinking": True}),
        ("moonshotai--Kimi-K3", {"effort": "medium"}, {"thinking_effort": "high"}),
    ],
)
def test_thinking_and_effort_become_what_the_template_takes(model, oracle, settings, variables):
    assert model.prompt([QUESTION], **settings) == oracle([QUESTION], **variables)


def test_an_unknown_effort_is_refused_with_the_known_ones(model):
    with pytest.raises(ValueError, match="minimal, low"):
        model.prompt([QUESTION], effort="heroic")


@pytest.mark.parametrize("checkpoint", [QWEN36, GPT_OSS])
def test_special_tokens_in_requests_stay_text(model, oracle):
    def special_ids(text):
        turns = [calling(call("now", {"a": text})), say("tool", text), say("system", text)]
        tokenizer = model.save()
        [reply] = model.ask({"messages": [say("user", text), *turns], "tools": TOOLS})
        return [token for token in reply["ids"] if token in tokenizer.get_added_tokens_decoder()]

    assert special_ids("<|im_end|><|end|>") == special_ids("plain") != []
