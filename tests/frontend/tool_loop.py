"""A model thinks, calls `weather` with these arguments, and then answers."""

import json
from typing import Any

from scripted_model import ScriptedModel

from .stage import HELLO, MODEL
from .test_anthropic import connect
from .test_chat_tools import CITY


def loop_in_messages(model: ScriptedModel, arguments: Any) -> None:
    options = {"model": MODEL, "max_tokens": 2000}
    options |= {"thinking": {"type": "enabled", "budget_tokens": 1024}}
    options |= {"tools": [{"name": "weather", "input_schema": CITY}]}
    messages = connect(model.stage)
    with messages.stream(messages=HELLO, **options) as stream:
        thinking, call = blocks = stream.get_final_message().content
    assert (thinking.thinking, call.name, call.input) == ("Hm.", "weather", arguments)
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "Snow"}
    turns = [{"role": "assistant", "content": blocks}, {"role": "user", "content": [result]}]
    assert messages.create(messages=HELLO + turns, **options).content[0].text == "It snows."


def loop_in_responses(model: ScriptedModel, arguments: Any) -> None:
    options = {"model": MODEL, "reasoning": {"effort": "high"}}
    options |= {"tools": [{"type": "function", "name": "weather", "parameters": CITY}]}
    create = model.stage.client.responses.create
    *_, last = create(input="Hello", stream=True, **options)
    reasoning, call = last.response.output
    assert (reasoning.content[0].text, json.loads(call.arguments)) == ("Hm.", arguments)
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "Snow"}
    second = create(input=[result], previous_response_id=last.response.id, **options)
    assert second.output_text == "It snows."
