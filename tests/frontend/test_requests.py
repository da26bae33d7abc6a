"""What a request becomes on its way to the tokenizer worker, and which requests are refused."""

import json

import pytest

from .stage import CHAT, COMPLETIONS, HELLO, MODEL, settings_of

TOOL = {"type": "function", "function": {"name": "weather", "parameters": {}}}
PLAIN_CHAT = {"conversation": {"messages": HELLO, "add_generation_prompt": True}, "sampling": {}}


def generate_for(stage, path, body):
    stage.ask(path, body)
    return settings_of(stage.next_generate())


def test_every_sampling_field_reaches_the_worker(stage):
    sampling = {
        "temperature": 0.5,
        "top_k": 7,
        "top_p": 0.75,
        "min_p": 0.125,
        "repetition_penalty": 1.25,
        "frequency_penalty": -0.5,
        "presence_penalty": 1.5,
    }
    body = {
        "messages": HELLO,
        "seed": -2,
        "logit_bias": {"9": -100, "4": 1, "04": 2},
        "logprobs": True,
        "top_logprobs": 3,
        "max_tokens": 5,
        "max_completion_tokens": 6.0,
        "stop": ["a", "", "b"],
        "stop_token_ids": [1, 2],
        "ignore_eos": True,
        "return_token_ids": True,
    }
    biases = [{"token_id": 4, "bias": 2}, {"token_id": 9, "bias": -100}]
    assert generate_for(stage, CHAT, body | sampling) == PLAIN_CHAT | {
        "sampling": sampling | {"seed": str(2**64 - 2), "logit_bias": biases, "top_logprobs": 3},
        "max_tokens": 6,
        "stop_strings": ["a", "b"],
        "stop_token_ids": [1, 2],
        "ignore_eos": True,
        "return_prompt_ids": True,
    }


def test_nulls_unknown_fields_and_neutral_values_change_nothing(stage):
    nulls = ["model", "temperature", "seed", "stop", "n", "max_tokens", "stream", "stream_options"]
    nulls += ["logit_bias", "logprobs", "tools", "response_format", "chat_template_kwargs"]
    for extra in [
        dict.fromkeys(nulls),
        {"model": MODEL, "user": "me", "metadata": {"a": [1]}, "store": False},
        {"tools": [], "tool_choice": "auto", "response_format": {"type": "text"}, "best_of": 1},
        {"functions": [TOOL], "function_call": "none", "parallel_tool_calls": False},
        {"logprobs": False, "top_logprobs": 0, "stop": ""},
    ]:
        assert generate_for(stage, CHAT, {"messages": HELLO} | extra) == PLAIN_CHAT


def test_top_k_of_minus_one_is_off(stage):
    assert generate_for(stage, CHAT, {"messages": HELLO, "top_k": -1})["sampling"] == {"top_k": 0}


def test_a_byte_order_mark_is_skipped(stage):
    body = json.dumps({"messages": HELLO}).encode("utf-8-sig")
    assert generate_for(stage, CHAT, body) == PLAIN_CHAT


def test_history_reaches_the_conversation(stage):
    calls = [
        {"id": "1", "type": "function", "function": {"name": "f", "arguments": '{"x": 1}'}},
        {"id": "2", "type": "function", "function": {"name": "g", "arguments": {"y": [2]}}},
    ]
    parts = [{"type": "text", "text": "one"}, {"type": "text", "text": "two"}]
    body = {
        "messages": [
            {"role": "developer", "content": ""},
            {"role": "user", "content": parts, "name": "caller"},
            {"role": "assistant", "content": None, "reasoning_content": "hm", "tool_calls": calls},
            {"role": "tool", "tool_call_id": "1", "content": "sunny"},
        ],
        "add_generation_prompt": False,
        "chat_template_kwargs": {"enable_thinking": False},
    }
    assert generate_for(stage, CHAT, body)["conversation"] == {
        "messages": [
            {"role": "system", "content": ""},
            {"role": "user", "content": "one\ntwo", "joins": [3], "name": "caller"},
            {
                "role": "assistant",
                "reasoning": "hm",
                "tool_calls": [
                    {"id": "1", "name": "f", "arguments_json": '{"x": 1}'},
                    {"id": "2", "name": "g", "arguments_json": '{"y":[2]}'},
                ],
            },
            {"role": "tool", "tool_call_id": "1", "content": "sunny"},
        ],
        "template_arguments_json": '{"enable_thinking":false}',
    }


@pytest.mark.parametrize(
    ("prompt", "expected"),
    [
        ("a", [{"text": "a"}]),
        (["a", "b"], [{"text": "a"}, {"text": "b"}]),
        ([1, 2], [{"token_ids": {"ids": [1, 2]}}]),
        ([[1], [2, 3]], [{"token_ids": {"ids": [1]}}, {"token_ids": {"ids": [2, 3]}}]),
    ],
)
def test_each_form_of_prompt_is_read(stage, prompt, expected):
    stage.ask(COMPLETIONS, {"prompt": prompt})
    parties = set()
    for fields in expected:
        settings = settings_of(stage.next_generate())
        parties.add(settings.pop("party", None))
        assert settings == fields | {"sampling": {}, "max_tokens": 16}
    [party] = parties
    assert (party is not None) == (len(expected) > 1)


def test_choices_get_their_own_seeds_and_the_first_keeps_the_given_one(stage):
    def seeds(seed):
        stage.ask(CHAT, {"messages": HELLO, "n": 3, "seed": seed})
        return [stage.next_generate().sampling.seed for _ in range(3)]

    one, again, two = seeds(1), seeds(1), seeds(2)
    assert one == again
    assert (one[0], two[0]) == (1, 2)
    assert len({*one, *two}) == 6


def test_request_ids_carry_the_frontends_incarnation(make_stage):
    stage = make_stage(incarnation=5)
    stage.ask(CHAT, {"messages": HELLO})
    assert stage.next_generate().request_id >> 40 == 5


def with_content(content):
    return {"messages": [{"role": "user", "content": content}]}


BAD_CHAT_FIELDS = [
    ({"messages": None}, "messages", "is missing"),
    ({"messages": []}, "messages", "is empty"),
    ({"messages": "hi"}, "messages", 'must be an array, not "hi"'),
    ({"messages": ["hi"]}, "messages[0]", "must be an object"),
    ({"messages": [{"role": "wizard", "content": ""}]}, "messages[0].role", "wizard"),
    ({"messages": [{"role": "user", "contents": "hi"}]}, "messages[0].content", "is missing"),
    (with_content(5), "messages[0].content", "not 5"),
    (with_content([{"type": "image_url"}]), "messages[0].content[0]", "image_url"),
    (with_content([{"type": "input_audio"}]), "messages[0].content[0]", "only text"),
    ({"model": 5}, "model", "must be a string"),
    ({"temperature": -0.5}, "temperature", "from 0 to 100, not -0.5"),
    ({"temperature": "1"}, "temperature", "must be a number"),
    ({"top_p": 1.5}, "top_p", "from 0 to 1"),
    ({"top_k": -2}, "top_k", "from -1"),
    ({"repetition_penalty": 0}, "repetition_penalty", "from 0.01"),
    ({"presence_penalty": 3}, "presence_penalty", "from -2 to 2"),
    ({"max_tokens": 0}, "max_tokens", "from 1"),
    ({"max_tokens": 1.5}, "max_tokens", "an integer"),
    ({"max_tokens": 2**32 + 1}, "max_tokens", "an integer"),
    ({"seed": 1e30}, "seed", "an integer"),
    ({"n": 0}, "n", "from 1 to 128"),
    ({"stream": "yes"}, "stream", "true or false"),
    ({"stop": 5}, "stop", "a string or an array"),
    ({"stop": ["a"] * 65}, "stop", "at most 64"),
    ({"stop": ["a" * 1025]}, "stop[0]", "1024 bytes"),
    ({"logit_bias": {"cat": 1}}, "logit_bias", "token ids as keys"),
    ({"logit_bias": {"99999999999": 1}}, "logit_bias", "token ids as keys"),
    ({"logit_bias": {"1": 101}}, "logit_bias.1", "from -100 to 100"),
    ({"logprobs": True, "top_logprobs": 21}, "top_logprobs", "from 0 to 20"),
    ({"top_logprobs": 2}, "top_logprobs", "needs `logprobs`"),
    ({"chat_template_kwargs": [1]}, "chat_template_kwargs", "an object"),
    ({"tools": TOOL}, "tools", "must be an array"),
    ({"tools": [{"type": "custom"}]}, "tools[0].type", 'only be "function"'),
    ({"tools": [{"type": "function", "name": "f"}]}, "tools[0].function.name", "is missing"),
    ({"tools": [{"function": {"name": ""}}]}, "tools[0].function.name", "is empty"),
    ({"tools": [TOOL, TOOL]}, "tools[1].function.name", "an earlier tool"),
    (
        {"tools": [{"function": {"name": "f", "parameters": "{}"}}]},
        "tools[0].function.parameters",
        "an object",
    ),
    ({"tool_choice": "required"}, "tool_choice", "nothing to call"),
    ({"tool_choice": TOOL}, "tool_choice.function.name", "not in `tools`"),
    ({"tool_choice": "any"}, "tool_choice", 'auto, none and required, not "any"'),
    ({"parallel_tool_calls": 1}, "parallel_tool_calls", "true or false"),
    ({"functions": [TOOL["function"]]}, "functions", "use `tools`"),
    ({"reasoning_effort": "some"}, "reasoning_effort", "one of none, minimal"),
    ({"thinking_token_budget": -2}, "thinking_token_budget", "from -1"),
    ({"continue_final_message": True}, "continue_final_message", "the assistant's"),
    (
        {"continue_final_message": True, "add_generation_prompt": True},
        "continue_final_message",
        "`add_generation_prompt` to be false",
    ),
    ({"response_format": {"type": "yaml"}}, "response_format.type", "json_schema"),
    ({"bad_words": ["a", ""]}, "bad_words[1]", "1 to 256 bytes"),
    ({"bad_words": ["a" * 257]}, "bad_words[0]", "1 to 256 bytes"),
    ({"bad_words": ["a"] * 1025}, "bad_words", "at most 1024"),
    ({"skip_special_tokens": "no"}, "skip_special_tokens", "true or false"),
    ({"min_tokens": -1}, "min_tokens", "from 0"),
    ({"prompt_logprobs": -1}, "prompt_logprobs", "from 0 to 20"),
    ({"suffix": "end"}, "suffix", "/v1/completions takes it"),
]
BAD_COMPLETION_FIELDS = [
    ({"prompt": None}, "prompt", "is missing"),
    ({"prompt": []}, "prompt", "is empty"),
    ({"prompt": [[1], []]}, "prompt[1]", "is empty"),
    ({"prompt": [1, "a"]}, "prompt[1]", "a token id"),
    ({"prompt": [1, -1]}, "prompt[1]", "a token id"),
    ({"max_tokens": 0}, "max_tokens", "from 1"),
    ({"logprobs": 21}, "logprobs", "from 0 to 20"),
    ({"suffix": "end", "echo": True}, "suffix", "cannot go with `echo`"),
    ({"suffix": "end", "prompt": [1]}, "suffix", "not token ids"),
    ({"input_suffix": "end"}, "input_suffix", "/infill takes it"),
    ({"best_of": 2}, "best_of", "not supported"),
]


@pytest.mark.parametrize(
    ("path", "base", "cases"),
    [
        (CHAT, {"messages": HELLO}, BAD_CHAT_FIELDS),
        (COMPLETIONS, {"prompt": "a"}, BAD_COMPLETION_FIELDS),
    ],
    ids=["chat", "completions"],
)
def test_a_bad_field_is_refused_by_name(stage, path, base, cases):
    connection = stage.connect()
    for fields, param, complaint in cases:
        status, reply = connection.ask(path, base | fields).reply()
        error = reply["error"]
        assert (status, error["type"], error["param"]) == (400, "invalid_request_error", param)
        assert error["message"].startswith(f"`{param}` ") and complaint in error["message"]


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        (b"", "is empty"),
        (b'{"messages": [', "cut off"),
        (b"{'a': 1}", "line 1, column 2"),
        (b"[]", "must be a JSON object"),
        (b'{"a": "\xff"}', "not valid JSON"),
        ("{}".encode("utf-16"), "UTF-16"),
        (b"[" * 100_000, "64 levels"),
    ],
    ids=range(7),
)
def test_a_body_that_is_no_json_object_is_refused(stage, body, complaint):
    status, reply = stage.ask(CHAT, body).reply()
    assert (status, reply["error"]["code"]) == (400, "invalid_json")
    assert complaint in reply["error"]["message"]


def test_half_of_a_surrogate_pair_becomes_the_replacement_character(stage):
    for sent, read in [
        ("a\ud83d", "a\ufffd"),
        ("a\ud83d b\n", "a\ufffd b\n"),
        ("\ude00\ud83d\n", "\ufffd\ufffd\n"),
        ("\ud83d😀\ude00", "\ufffd😀\ufffd"),
        ("\\ud83d \\\ud83d", "\\ud83d \\\ufffd"),
    ]:
        assert generate_for(stage, COMPLETIONS, {"prompt": sent})["text"] == read


def test_an_unknown_model_is_told_the_served_one(stage):
    status, reply = stage.ask(CHAT, {"model": "gpt", "messages": HELLO}).reply()
    assert (status, reply["error"]["code"]) == (404, "model_not_found")
    assert MODEL in reply["error"]["message"]


def test_the_body_limit_counts_each_choice(stage):
    status, reply = stage.ask(COMPLETIONS, {"prompt": "a" * 100_000, "n": 11}).reply()
    assert (status, reply["error"]["param"]) == (413, "n")


def test_the_body_limit_counts_a_schema_for_each_prompt(stage):
    schema = {"type": "string", "description": "a" * 100_000}
    body = {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
    refused = stage.ask(COMPLETIONS, body | {"prompt": ["a"] * 11})
    assert stage.is_quiet()
    status, reply = refused.reply()
    assert (status, reply["error"]["param"]) == (413, "prompt")
    assert generate_for(stage, COMPLETIONS, body | {"prompt": ["a"] * 10})["text"] == "a"
