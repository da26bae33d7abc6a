"""GLM's, DeepSeek-V4's and Kimi K3's tool loops in each dialect, judged by the official clients."""

import json
import shutil

import pytest
from conversations import GLM
from fixed_output import DSML, GLM_TAGS, KIMI, dsml, element
from scripted_model import ScriptedModel, write_agent_model

from .stage import HELLO
from .test_chat_tools import TOOLS, calls_of, complete
from .tool_loop import loop_in_messages, loop_in_responses

TOWN, AT = 'Tromsø, "N" <b>', "[1.5, null]"
ARGUMENTS = {"city": TOWN, "at": [1.5, None]}
THINK = ["<think>", "</think>"]
KIMI_ARGUMENTS = element("argument", TOWN, ' key="city" type="string"')
KIMI_ARGUMENTS += element("argument", AT, ' key="at" type="array"')
# The markers, the reply that calls, what the next prompt has after it, and the last reply.
FAMILIES = {
    "glm5_next": (
        THINK + GLM_TAGS,
        f"Hm.</think><tool_call>weather<arg_key>city</arg_key><arg_value>{TOWN}</arg_value>"
        f"<arg_key>at</arg_key><arg_value>{AT}</arg_value></tool_call>",
        "<|observation|><tool_response>Snow</tool_response><|assistant|><think>",
        "</think>It snows.",
    ),
    "deepseek_v4": (
        THINK,
        f'Hm.</think>\n\n<{DSML}tool_calls>\n<{DSML}invoke name="weather">\n'
        + dsml("parameter", TOWN, ' name="city" string="true"')
        + "\n"
        + dsml("parameter", AT, ' name="at" string="false"')
        + f"\n</{DSML}invoke>\n</{DSML}tool_calls>",
        "<｜end▁of▁sentence｜><｜User｜><tool_result>Snow</tool_result><｜Assistant｜><think>",
        "</think>It snows.",
    ),
    "kimi_k3": (
        KIMI,
        "Hm.<|close|>think<|sep|>"
        + element("response", "")
        + element("tools", element("call", KIMI_ARGUMENTS, ' tool="weather" index="1"'))
        + "<|close|>message<|sep|>",
        "<|end_of_msg|>"
        + element("message", "Snow", ' role="tool" tool="weather" index="1"')
        + '<|end_of_msg|><|open|>message role="assistant"<|sep|><|open|>think<|sep|>',
        "<|close|>think<|sep|>" + element("response", "It snows.") + "<|close|>message<|sep|>",
    ),
}


@pytest.fixture(scope="module", params=FAMILIES)
def folder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("models") / request.param
    write_agent_model(folder, FAMILIES[request.param][0], special=True)
    (folder / "config.json").write_text(json.dumps({"model_type": request.param}))
    (folder / "chat_template.jinja").unlink()
    if request.param == "glm5_next":
        shutil.copy(
            request.getfixturevalue("shared_checkpoints") / GLM / "chat_template.jinja", folder
        )
    return folder


@pytest.fixture
def model(make_stage, folder):
    """Thinks and calls, and then answers. It must be shown all that it wrote."""
    _, calls, result, answer = FAMILIES[folder.name]
    with ScriptedModel(make_stage(model=folder, max_context=1 << 14), folder) as model:
        model.say(calls, answer)
        yield model
    first, second = model.prompts
    assert second == first + calls + result


@pytest.mark.parametrize("stream", [False, True])
def test_chat(model, stream):
    (first,) = complete(model, stream, tools=TOOLS).choices
    assert (first.message.reasoning_content, calls_of(first)) == ("Hm.", [("weather", ARGUMENTS)])
    assert (first.finish_reason, first.message.content or "") == ("tool_calls", "")
    result = {"role": "tool", "tool_call_id": first.message.tool_calls[0].id, "content": "Snow"}
    history = [*HELLO, first.message.to_dict(), result]
    assert complete(model, stream, history, tools=TOOLS).choices[0].message.content == "It snows."


def test_anthropic(model):
    loop_in_messages(model, ARGUMENTS)


def test_responses(model):
    loop_in_responses(model, ARGUMENTS)
