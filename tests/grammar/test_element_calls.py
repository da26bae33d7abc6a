"""A forced call of GLM, DeepSeek-V4 or Kimi K3: its grammar and its parser must read it alike."""

import functools
import json
import random
from types import SimpleNamespace

import jsonschema
import pytest
from conversations import DEEPSEEK, GLM, KIMI_K3, call, calling, random_value
from fixed_output import DSML, KIMI, QUESTION, FixedOutputModel, ask_text_driver
from transformers.utils.chat_template_utils import render_jinja_template

from .clients import function, record
from .test_tool_calls import PAINT, READ, WANTED

ENDS = {GLM: "", DEEPSEEK: "<｜end▁of▁sentence｜>", KIMI_K3: "<|end_of_msg|>"}
TAGS = f"</arg_value></tool_call></{DSML}parameter>\n</{DSML}invoke>"


@pytest.fixture(params=ENDS)
def forced(request, grammars, tmp_path, shared_checkpoints):
    model = FixedOutputModel(tmp_path, functools.partial(ask_text_driver, tmp_path))
    model.use_template_of(shared_checkpoints / request.param)

    def forced(schema):
        tools = [function("f", schema)]
        fields = {"messages": [QUESTION], "tools": tools, "thinking": True, "forced": True}
        model.save()
        node = json.loads(model.ask(fields)[0]["format"])
        grammar = grammars.schema(schema, node=node)

        def render(*messages, **rest):
            rest |= {"chat_template": model.template, "tools": tools, "thinking": True}
            return render_jinja_template([[QUESTION, *messages]], **rest)[0][0]

        def write(arguments):
            text = render(calling(call("f", arguments), reasoning_content="Hm."))
            text = text.removeprefix(render(add_generation_prompt=True))
            return text.removesuffix(ENDS[request.param])

        def accepts(text):
            for token in KIMI:
                text = text.replace(token, "\x01" + token)
            return grammar.accepts(text, audit=False)

        def read(texts):
            replies = model.play(*((model.split(text, lambda: 3), fields) for text in texts))
            return [
                [json.loads(text) for kind, text in reply["parts"] if kind == "arguments"]
                for reply in replies
            ]

        def sample():
            """From the end of the thought, which a random walk would never reach."""
            calls = grammars.schema(schema, node=node | {"elements": node["elements"][1:]})
            thought = "<|close|>think<|sep|>" if request.param == KIMI_K3 else "</think>"
            return [thought + text for text in calls.samples(count=60, length=3000)]

        return SimpleNamespace(write=write, accepts=accepts, read=read, sample=sample)

    forced.checkpoint = request.param
    return forced


def test_what_the_template_writes_is_allowed_and_read_back(forced):
    calls = forced(READ)
    values = [WANTED, WANTED | {"tags": ['"', TAGS]}, WANTED | {"empty": " 1 </arg_value>"}]
    texts = [calls.write(value) for value in values]
    assert all(map(calls.accepts, texts))
    assert repr(calls.read(texts)) == repr([[value] for value in values])


def test_a_value_of_any_type_is_allowed_and_read_back(forced):
    calls, rng = forced(record(x={})), random.Random(0)
    values = [{"x": random_value(rng)} for _ in range(60)]
    if forced.checkpoint == GLM:  # Only the schema tells its strings from its numbers.
        values = [value for value in values if not isinstance(value["x"], str)]
    texts = [calls.write(value) for value in values]
    assert all(map(calls.accepts, texts))
    assert repr(calls.read(texts)) == repr([[value] for value in values])


def test_what_does_not_fit_or_would_be_misread_is_not_allowed(forced):
    calls = forced(READ)
    wrong = [{"offset": -1}, {"all": 1}, {"tags": ["a", "a"]}, {"text": "short"}, {"other": 1}]
    wrong += [{"offset": "3"}, {"empty": 1}] * (forced.checkpoint != GLM)
    wrong += [{"empty": TAGS}] * (forced.checkpoint != KIMI_K3)
    for change in wrong:
        assert not calls.accepts(calls.write(WANTED | change)), change


def test_whatever_is_allowed_is_read_as_arguments_that_fit(forced):
    either = {"type": ["string", "integer", "boolean"], "maxLength": 2}
    schema = PAINT | {"properties": PAINT["properties"] | {"note": either}}
    calls = forced(schema)
    for reply in calls.read(calls.sample()):
        assert reply
        for arguments in reply:
            jsonschema.validate(arguments, schema)
