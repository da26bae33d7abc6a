"""A hybrid model resumes at a boundary of an earlier prompt, so one must lie where prompts part."""

import os
import re
import shutil

import pytest

SYSTEM = {"role": "system", "content": "Answer briefly, and use the tools."}
QUESTION = {"role": "user", "content": "How is the weather in Oslo?"}
ANSWER = {"role": "assistant", "content": "Snow.", "reasoning_content": "It is winter there."}
FOLLOW_UP = {"role": "user", "content": "And in Lima?"}
FUNCTION = {"name": "weather", "arguments": {"city": "Oslo"}}
CALL = ANSWER | {"content": "", "tool_calls": [{"id": "1", "function": FUNCTION}]}
RESULT = {"role": "tool", "content": "Minus five", "tool_call_id": "1"}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Ask"}}]

# An earlier prompt, a later one, and the message in which they part.
CASES = {
    "a follow-up": ([SYSTEM, QUESTION], [SYSTEM, QUESTION, ANSWER, FOLLOW_UP], 2),
    "dropped reasoning": (
        [SYSTEM, QUESTION, CALL, RESULT],
        [SYSTEM, QUESTION, CALL, RESULT, ANSWER, FOLLOW_UP],
        2,
    ),
    "an edited question": (
        [SYSTEM, QUESTION, ANSWER, FOLLOW_UP],
        [SYSTEM, QUESTION, ANSWER, QUESTION],
        3,
    ),
    "an edited tool result": (
        [SYSTEM, QUESTION, CALL, RESULT],
        [SYSTEM, QUESTION, CALL, RESULT | {"content": "Hail"}],
        3,
    ),
    "the same system prompt": ([SYSTEM, QUESTION], [SYSTEM, FOLLOW_UP], 1),
    "the same tools": ([QUESTION], [FOLLOW_UP], 1),
}


@pytest.mark.parametrize("checkpoint", ["Qwen--Qwen3.6-35B-A3B", "Qwen--Qwen3.8-27B-FP8"])
@pytest.mark.parametrize("case", CASES)
def test_a_boundary_lies_before_the_message_that_changes(
    case, checkpoint, shared_checkpoints, tokenizer_of, tmp_path, ask
):
    tokenizer = tokenizer_of("qwen3.5")
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    shutil.copy(shared_checkpoints / checkpoint / "chat_template.jinja", tmp_path)
    *prompts, changed = CASES[case]
    arguments = {"preserve_thinking": False}
    earlier, later = ask(
        *({"messages": messages, "tools": TOOLS, "arguments": arguments} for messages in prompts)
    )
    start = tokenizer.token_to_id("<|im_start|>")
    starts = [at for at, token in enumerate(earlier["ids"]) if token == start]
    shared = len(os.path.commonprefix([earlier["ids"], later["ids"]]))
    assert starts[changed] < shared < len(earlier["ids"])

    # Of those that the scheduler takes, one is shared and has only closing tags after it.
    boundaries = earlier["boundaries"][:1] + earlier["boundaries"][-3:]
    boundary = max((at for at in boundaries if at <= shared), default=0)
    rest = tokenizer.decode(earlier["ids"][boundary : starts[changed]], skip_special_tokens=False)
    assert re.fullmatch(r"(</\w+>|<\|im_end\|>|\n)*", rest)
