"""Gemma 4's published template and syntax in each dialect, judged by the official clients."""

import shutil

import pytest
from fixed_output import GEMMA
from scripted_model import ScriptedModel, write_agent_model

from .stage import HELLO
from .test_chat_tools import TOOLS, calls_of, complete
from .tool_loop import loop_in_messages, loop_in_responses

ARGUMENTS = {"at": [1.5, None], "city": 'Tromsø, "N" {x}'}
CALL = '<|tool_call>call:weather{at:[1.5,None],city:<|"|>Tromsø, "N" {x}<|"|>}<tool_call|>'
FIRST = f"<|channel>thought\nHm.\n<channel|>{CALL}"
RESULT = '<|tool_response>response:weather{value:<|"|>Snow<|"|>}<tool_response|>'


@pytest.fixture(scope="module")
def folder(tmp_path_factory, shared_checkpoints):
    folder = write_agent_model(tmp_path_factory.mktemp("models") / "gemma", GEMMA, special=True)
    shutil.copy(shared_checkpoints / "google--gemma-4-26B-A4B-it" / "chat_template.jinja", folder)
    return folder


@pytest.fixture
def gemma(make_stage, folder):
    """Thinks and calls, and then answers. It must be shown all that it wrote."""
    with ScriptedModel(make_stage(model=folder, max_context=1 << 14), folder) as model:
        model.say(FIRST, "It snows.")
        yield model
    first, second = model.prompts
    assert "<|think|>" in first
    assert second == first + FIRST + RESULT


@pytest.mark.parametrize("stream", [False, True])
def test_chat(gemma, stream):
    options = {"tools": TOOLS, "reasoning_effort": "high"}
    (first,) = complete(gemma, stream, **options).choices
    assert (first.message.reasoning_content, calls_of(first)) == ("Hm.", [("weather", ARGUMENTS)])
    result = {"role": "tool", "tool_call_id": first.message.tool_calls[0].id, "content": "Snow"}
    (second,) = complete(
        gemma, stream, [*HELLO, first.message.to_dict(), result], **options
    ).choices
    assert second.message.content == "It snows."


def test_anthropic(gemma):
    loop_in_messages(gemma, ARGUMENTS)


def test_responses(gemma):
    loop_in_responses(gemma, ARGUMENTS)
