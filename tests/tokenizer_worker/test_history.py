"""Published chat templates, held against transformers' rendering of them."""

import json
import re

import pytest
from conversations import (
    ALL,
    DEEPSEEK,
    GEMMA,
    GLM,
    GPT_OSS,
    GRANITE,
    LLAMA,
    NEXT,
    QWEN3,
    QWEN35,
    QWEN36,
    QWEN38,
    TOOLS,
    call,
    calling,
    result,
    say,
)
from fixed_output import QUESTION
from transformers.utils.chat_template_utils import render_jinja_template

ARGUMENTS = {"city": '  "Tromsø"\n007', "days": [1, None]}


@pytest.fixture
def oracle(checkpoint, model, shared_checkpoints):
    model.use_template_of(shared_checkpoints / checkpoint)
    # Mended so, gpt-oss's is taken as it is. test_harmony.py has the published one.
    if checkpoint == GPT_OSS:
        model.template = model.template.replace("message.content|tojson", "message.content")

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
        (GLM, {}, {"reasoning_effort": "max"}),
        (GLM, {"thinking": False}, {"reasoning_effort": "low"}),
        (GLM, {"effort": "medium"}, {"reasoning_effort": "high"}),
        (GLM, {"effort": "xhigh"}, {"reasoning_effort": "max"}),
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


@pytest.mark.parametrize("checkpoint", [QWEN35, QWEN36, QWEN38, LLAMA])
@pytest.mark.parametrize("start", [[], [say("system", "Be brief.")]], ids=["bare", "system"])
def test_an_empty_user_stands_in_for_one_that_compaction_removed(model, oracle, start):
    loop = [calling(call("now", {}), reasoning_content="Hm."), result("now")]
    for turns in [loop, [say("assistant", "A summary."), *loop], *[[]] * len(start)]:
        expected = oracle([*start, say("user", ""), *turns], tools=TOOLS)
        assert model.prompt([*start, *turns], tools=TOOLS) == expected


@pytest.mark.parametrize("checkpoint", [QWEN3, NEXT, GRANITE, GEMMA])
def test_a_template_that_needs_no_user_gets_none(model, oracle):
    messages = [say("system", "Be brief."), calling(call("now", {})), result("now")]
    assert model.prompt(messages, tools=TOOLS) == oracle(messages, tools=TOOLS)


@pytest.mark.parametrize("checkpoint", [*ALL, GEMMA, GLM])
def test_nothing_is_lost_wherever_a_history_is_cut(model, oracle):
    history = [QUESTION, calling(call("now", {"zone": "UTC+1"})), result("now")]
    history += [say("assistant", "Noon."), say("user", "Thanks."), say("assistant", "Welcome.")]
    words = ["Weather?", "UTC+1", "Result of now", "Noon.", "Thanks.", "Welcome."]
    tokenizer = model.save()
    cuts = [slice(begin, end) for end in [3, 6] for begin in range(end)]
    replies = model.ask(
        *({"messages": [say("system", "A"), *history[cut]], "tools": TOOLS} for cut in cuts)
    )
    for cut, reply in zip(cuts, replies, strict=True):
        assert "error" not in reply, cut
        assert [word for word in words if word in tokenizer.decode(reply["ids"])] == words[cut]


@pytest.mark.parametrize("checkpoint", [QWEN35, QWEN38])
def test_a_clients_own_tool_result_is_no_user_turn(model, oracle):
    turns = [say("assistant", "<tool_call>"), say("user", "<tool_response>5</tool_response>\n")]
    assert model.prompt(turns) == oracle([say("user", ""), *turns])


@pytest.mark.parametrize("checkpoint", [GEMMA])
def test_a_history_that_exhausts_the_template_is_past_the_context(model, oracle):
    model.save()
    turns = [QUESTION, say("assistant", "Snow.")]
    short, long = model.ask({"messages": turns * 50}, {"messages": turns * 25_000})
    assert "ids" in short
    assert long["kind"] == "CONTEXT_LENGTH"
    assert "maximum context length" in long["error"]


def test_a_template_out_of_memory_is_past_the_context_unless_it_always_is(model):
    model.template = "{{ messages[0].content }}{{ 'a' * 1000 ** (messages | length - 2) }}"
    model.save()
    assert model.ask({"messages": [QUESTION] * 6})[0]["kind"] == "CONTEXT_LENGTH"
    model.template = "{{ 'a' * 10 ** 12 }}"
    model.save()
    assert model.ask({"messages": [QUESTION] * 6})[0]["kind"] == "INVALID_REQUEST"


# Mistral's templates have this rule.
NINE_CHARACTERS = """{% macro put(id) %}
{% if id is undefined or id | length != 9 %}{{ raise_exception('nine') }}{% endif %}({{ id }})
{% endmacro %}{{ tools | tojson }}{% for m in messages %}{{ m.content }}
{% for call in m.tool_calls %}{{ call.function | tojson }}{{ put(call.id) }}{% endfor %}
{% if m.role == 'tool' %}{{ put(m.tool_call_id) }}{% endif %}{% endfor %}"""


def test_any_call_id_becomes_nine_characters_where_the_template_insists(model):
    def ids_in(*turns):
        return re.findall(r"\((.*)\)", model.prompt([QUESTION, *turns], tools=TOOLS))

    ids = ["Ab3dEf6h9", "call_0123456789abcdef", "toolu_0123456789abcdef", "1", "a-b-c-d-é"]
    loop = [calling(*(call("now", {}) | {"id": id} for id in ids))]
    loop += [say("tool", "Noon", tool_call_id=id) for id in reversed(ids)]
    model.template = NINE_CHARACTERS
    short = ids_in(*loop)[:5]
    assert len(set(short)) == 5 and short[0] == ids[0]
    assert all(re.fullmatch("[0-9A-Za-z]{9}", id) for id in short)
    assert ids_in(*loop, *loop) == (short + short[::-1]) * 2

    nameless = call("now", {}) | {"id": ""}
    a, b, *results = ids_in(calling(nameless, nameless), say("tool", "1"), say("tool", "2"))
    assert a != b and results == [a, b]

    model.template = NINE_CHARACTERS.replace("!= 9", "< 9")
    assert ids_in(*loop) == short + short[::-1]
    model.template = NINE_CHARACTERS.replace("!= 9", "== 0")
    assert ids_in(*loop) == ids + ids[::-1]


def test_turns_alternate_where_the_template_insists(model):
    model.template = """{% for m in messages if m.role != 'tool' and not m.tool_calls %}
{% if m.role != loop.cycle('user', 'assistant') %}{{ raise_exception('alternate') }}{% endif %}
{% endfor %}{% for m in messages %}
{{ m.role }}:{{ m.content }}{{ m.tool_calls | map(attribute='function.arguments.p') | join }},
{%- endfor %}"""
    messages = [calling(call("now", {"p": "UTC"})), say("tool", "Noon"), QUESTION]
    assert model.prompt(messages) == "user:,assistant:UTC,tool:Noon,assistant:OK.,user:Weather?,"
