"""What agents leave in their histories never ends their sessions."""

import json

import pytest

from .dialects import MESSAGES, RESPONSES, TEMPLATED, refused, sent
from .stage import CHAT, HELLO


@pytest.fixture
def stage(shared_stage):
    return shared_stage


def say(role, *content, **fields):
    return {"role": role, "content": list(content), **fields}


def text(words):
    return {"type": "text", "text": words}


def history(path, items):
    return {"input" if path == RESPONSES else "messages": items}


def chat_of(stage, path, items, **fields):
    return sent(stage, path, history(path, items) | fields)["conversation"]


def tool_names(chat):
    return [tool["function"]["name"] for tool in json.loads(chat.get("tools_json", "[]"))]


@pytest.mark.parametrize("path", TEMPLATED)
def test_a_sound_is_refused_only_in_the_newest_message(stage, path):
    sound = {"type": "input_audio"}
    note = "[input_audio left out: this model reads only text]"
    shown = say("user", text("Listen."), sound)
    for items in [
        [shown, say("assistant", text("No.")), *HELLO],
        [shown, *HELLO],  # The user goes on after the refusal.
        [say("system", sound), *HELLO],
        [*HELLO, say("assistant", sound), *HELLO],
    ]:
        assert any(note in m["content"] for m in chat_of(stage, path, items)["messages"])
    for items in [[*HELLO, shown], [*HELLO, shown, say("assistant", text("It is"))]]:
        assert "[1].content[1]` has the type" in refused(stage, path, history(path, items))
    foreign_call = [say("assistant", {"type": "tool_call"}), *HELLO]
    assert '"tool_call"' in refused(stage, path, history(path, foreign_call))


def test_half_a_surrogate_pair_is_mended_inside_a_calls_arguments(scripted):
    call = {"function": {"name": "save", "arguments": json.dumps({"text": "cut \ud83d"})}}
    messages = [*HELLO, {"role": "assistant", "tool_calls": [call]}, say("tool", "done \ud83d")]
    scripted.say("Yes.")
    assert scripted.stage.ask(CHAT, {"messages": messages}).reply()[0] == 200
    assert "cut \ufffd" in scripted.prompts[0] and "done \ufffd" in scripted.prompts[0]


@pytest.mark.parametrize("path", [CHAT, RESPONSES])
def test_thinking_parts_are_the_assistants_reasoning(stage, path):
    for thought in [
        {"type": "thinking", "thinking": "Hm.", "signature": "x"},
        {"type": "thinking", "thinking": [text("Hm.")]},
        {"type": "reasoning", "text": "Hm."},
    ]:
        answer = say("assistant", thought, {"type": "redacted_thinking"}, text("Yes."))
        messages = chat_of(stage, path, [say("system", thought), answer, *HELLO])["messages"]
        assert messages[:2] == [
            {"role": "system", "content": "Hm."},
            {"role": "assistant", "content": "Yes.", "reasoning": "Hm."},
        ]


def test_anthropics_system_messages_change_the_effort_and_the_tools(stage):
    def tool(name):
        return {"name": name, "input_schema": {"type": "object"}}

    def change(kind, name):
        return {"type": f"tool_{kind}", "tool": {"type": "tool_reference", "name": name}}

    inline = {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": tool("c")}}
    items = [
        *HELLO,
        {"role": "system", "output_config": {"effort": "max"}},
        say("system", change("removal", "a"), change("removal", "b"), text("Kept.")),
        say("system", text("Gone."), clear_at="next_user_message"),
        *HELLO,
        say("system", inline, change("addition", "b"), output_config={"effort": "low"}),
        say("system", text("New."), clear_at="next_user_message"),
    ]
    chat = chat_of(stage, MESSAGES, items, tools=[tool("a"), tool("b")])
    assert [m["content"] for m in chat["messages"]] == ["Hello", "Kept.", "Hello", "New."]
    assert (chat["reasoning_effort"], tool_names(chat)) == ("low", ["b", "c"])
    assert "thinking" not in chat


def test_the_model_sees_another_agents_message(stage):
    def message(sealed):
        content = [{"type": "input_text", "text": "Task:"}]
        content.append({"type": "encrypted_content", "encrypted_content": sealed})
        return {"type": "agent_message", "author": "/a", "recipient": "/b", "content": content}

    plain, encrypted = chat_of(stage, RESPONSES, [message("Go."), message("gAAAAABk")])["messages"]
    assert plain == {"role": "user", "content": "Message from /a to /b:\nTask:\nGo."}
    assert encrypted["content"].endswith("[encrypted_content left out: this model reads only text]")


@pytest.mark.parametrize(
    ("name", "key", "result", "shown"),
    [
        ("local_shell", "action", {"type": "function_call_output", "output": "ok"}, "ok"),
        ("local_shell", "action", {"call_id": None, "id": "c", "output": "ok"}, "ok"),
        ("shell", "action", {"output": [{"stdout": "ok"}]}, '{"stdout":"ok"}'),
        ("apply_patch", "operation", {"status": "failed"}, "failed"),
    ],
)
def test_the_model_sees_calls_of_built_in_tools(stage, name, key, result, shown):
    call = {"type": f"{name}_call", "call_id": "c", key: {"command": ["ls"]}}
    output = {"type": f"{name}_call_output", "call_id": "c"} | result
    _, turn, answer = chat_of(stage, RESPONSES, [*HELLO, call, output])["messages"]
    assert turn["tool_calls"] == [{"id": "c", "name": name, "arguments_json": '{"command":["ls"]}'}]
    assert answer == {"role": "tool", "tool_call_id": "c", "content": shown}


def test_a_compaction_from_elsewhere_is_a_note(stage):
    items = [{"type": "compaction", "encrypted_content": "x"}, {"type": "ghost_snapshot"}, *HELLO]
    note, _ = chat_of(stage, RESPONSES, items)["messages"]
    assert note["content"].startswith("[encrypted summary of the earlier conversation left out")


def test_a_configuration_update_is_obeyed(stage):
    a, b, c = ({"type": "function", "name": name} for name in "abc")
    space = {"type": "namespace", "name": "s", "tools": [a]}

    def after(*updates):
        items = [{"type": "configuration_update"} | update for update in updates]
        fields = {"tools": [a, b, space], "text": {"format": {"type": "json_object"}}}
        return sent(stage, RESPONSES, {"input": [*items, *HELLO]} | fields)

    for updates, names in [
        ([{"add": [c], "remove": [a, {"type": "namespace", "name": "s"}]}], ["b", "c"]),
        ([{"replace": [c]}, {"add": [{"reference": a | {"namespace": "s"}}]}], ["s__a", "c"]),
        ([{"replace": []}], []),
    ]:
        assert tool_names(after(*({"tools": u} for u in updates))["conversation"]) == names
    generate = after({"reasoning": {"effort": "high"}}, {"text": {"format": {"type": "text"}}})
    assert generate["conversation"]["reasoning_effort"] == "high"
    assert "reply_schema" not in generate
