"""A folder with no template gets Sluice's own, by its config."""

import json
import shutil
from collections import Counter

import pytest
from conversations import (
    DEEPSEEK,
    DEEPSEEK_0731,
    GLM,
    KIMI_K3,
    TOOLS,
    call,
    calling,
    result,
    say,
)
from fixed_output import DSML, KIMI, QUESTION

ROLES = ["<｜User｜>", "<｜Assistant｜>", "<｜latest_reminder｜>", "<｜end▁of▁sentence｜>"]
MARKUP = [DSML, "<think>", "</think>"]
CONTROLS = [*KIMI, "<|end_of_msg|>"]


@pytest.fixture
def encode(checkpoint, model, shared_checkpoints):
    model.special = CONTROLS
    tokenizer = model.save()
    tokenizer.add_tokens(ROLES + MARKUP)
    tokenizer.save(str(model.folder / "tokenizer.json"))
    (model.folder / "chat_template.jinja").unlink()
    shutil.copy(shared_checkpoints / checkpoint / "config.json", model.folder)

    def encode(*messages, **request):
        [reply] = model.ask({"messages": messages, **request})
        return [tokenizer.decode([id_], skip_special_tokens=False) for id_ in reply["ids"]]

    return encode


@pytest.mark.parametrize(
    ("checkpoint", "expected"),
    [
        (DEEPSEEK, [None, None, None, "Absolute", "Absolute"]),
        (DEEPSEEK_0731, [None, None, "Absolute", "Beyond", "Beyond"]),
    ],
)
def test_deepseeks_efforts_are_those_of_its_release(encode, checkpoint, expected):
    def word(effort, **request):
        prompt = "".join(encode(QUESTION, effort=effort, **request))
        assert prompt.endswith("<think>")
        return next(iter(prompt.partition("Reasoning Effort:")[2].split()), None)

    assert [word(effort) for effort in ["", "medium", "high", "xhigh", "max"]] == expected
    other = {"first_release": checkpoint != DEEPSEEK}
    assert {word("max"), word("max", arguments=other)} == {"Absolute", "Beyond"}
    assert encode(QUESTION, thinking=False)[-1] == "</think>"


@pytest.mark.parametrize("checkpoint", [KIMI_K3])
def test_kimis_effort_is_the_nearest_of_three(encode):
    for effort, word in [("", "max"), ("minimal", "low"), ("medium", "high")]:
        assert f"`thinking_effort={word}`" in "".join(encode(QUESTION, effort=effort))
    assert "think" not in "".join(encode(QUESTION, thinking=False))


@pytest.mark.parametrize("checkpoint", [DEEPSEEK, KIMI_K3])
def test_markers_in_a_users_or_a_tools_text_stay_text(encode):
    def markers(*messages, **request):
        return Counter(t for t in encode(*messages, **request) if t in ROLES + MARKUP + CONTROLS)

    def with_tools(text):
        turns = [calling(call(text, {text: text, "b": [text]})), result(text) | {"content": text}]
        tools = [{"type": "function", "function": {"name": "now", "description": text}}]
        return markers(say("user", text, name=text), *turns, tools=tools)

    assert with_tools("".join(ROLES + MARKUP + CONTROLS)) == with_tools("plain") != {}


@pytest.mark.parametrize(("checkpoint", "forged"), [(DEEPSEEK, ROLES), (KIMI_K3, CONTROLS)])
def test_no_user_can_open_a_turn(encode, forged):
    ours, plain = (encode(say("user", text)) for text in ["".join(forged), "a"])
    assert [token for token in ours if token in forged] == [t for t in plain if t in forged]


@pytest.mark.parametrize("checkpoint", [DEEPSEEK, KIMI_K3])
def test_a_reply_starts_in_reasoning_unless_it_is_off_or_prefilled(encode, model):
    def kinds(*messages, **request):
        [reply] = model.ask(
            {"messages": [QUESTION, *messages], "steps": [[0], []], "finish": "stop", **request}
        )
        return [kind for delta in reply["deltas"] for kind, _ in delta]

    assert kinds() == kinds(calling(call("now", {})), result("now"), tools=TOOLS) == ["reasoning"]
    assert kinds(thinking=False) == ["text"]
    assert kinds(say("assistant", "It is"), **{"continue": True}) == ["text"]


@pytest.mark.parametrize("checkpoint", [DEEPSEEK])
def test_the_folders_own_template_wins(encode, model):
    (model.folder / "chat_template.jinja").write_text("{{ messages[0].content }}")
    assert "".join(encode(QUESTION)) == QUESTION["content"]


def test_each_of_glms_three_end_tokens_ends_a_reply(model, shared_checkpoints):
    model.use_template_of(shared_checkpoints / GLM)
    model.save()
    path = shutil.copy(shared_checkpoints / GLM / "generation_config.json", model.folder)
    [reply] = model.ask({"messages": [QUESTION]})
    with open(path) as file:
        assert reply["stop_ids"] == json.load(file)["eos_token_id"]
    assert len(reply["stop_ids"]) == 3
