"""Tool loops over /v1/responses, through the real tokenizer worker and a scripted model."""

import json

import pytest
from scripted_model import PAGE, call, think

from .stage import MODEL

SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}}
WEATHER = {"type": "function", "name": "weather", "parameters": SCHEMA, "strict": False}
EDIT = '*** Begin Patch\n+print("é\\n")\n*** End Patch\n'


@pytest.fixture(params=["plain", "streamed"])
def create(request, scripted):
    responses = scripted.stage.client.responses

    def streamed(**options):
        with responses.stream(model=MODEL, **options) as stream:
            return list(stream)[-1].response

    def plain(**options):
        return responses.create(model=MODEL, **options)

    return streamed if request.param == "streamed" else plain


def result(item, output):
    return {"type": f"{item.type}_output", "call_id": item.call_id, "output": output}


def test_a_tool_loop_has_one_prompt_whether_it_is_replayed_or_stored(scripted, create):
    calls = call("weather", city="Oslo") + call("weather", city="Rome")
    scripted.say(think("Two cities.") + calls, "Rain, sun.", "Rain, sun.")
    options = {"instructions": "Be brief.", "tools": [WEATHER]}
    question = {"role": "user", "content": "Oslo and Rome?"}
    first = create(input=[question], **options)
    thought, oslo, rome = first.output
    assert thought.content[0].text.strip() == "Two cities."
    assert [json.loads(item.arguments)["city"] for item in (oslo, rome)] == ["Oslo", "Rome"]

    results = [result(oslo, "rain"), result(rome, "sun")]
    replayed = create(input=[question, *first.output, *results], store=False, **options)
    stored = create(input=results, previous_response_id=first.id, **options)
    assert replayed.output_text == stored.output_text == "Rain, sun."
    assert scripted.prompts[1] == scripted.prompts[2]
    assert scripted.prompts[1].startswith(scripted.prompts[0] + think("Two cities.") + calls)
    assert "tool\nsun<|im_end|>" in scripted.prompts[1]
    assert replayed.usage.input_tokens_details.cached_tokens > first.usage.input_tokens - PAGE


def test_hosted_tools_are_skipped_namespaces_flattened_and_free_form_tools_work(scripted, create):
    space = {"type": "namespace", "name": "sky", "description": "", "tools": [WEATHER]}
    tools = [{"type": "web_search"}, space, {"type": "custom", "name": "apply_patch"}]
    calls = call("sky__weather", city="Oslo") + call("apply_patch", input=EDIT)
    scripted.say(calls, "Done.")
    first = create(input="Go.", tools=tools)
    listed = scripted.prompts[0].split("<tools>\n")[1].split("</tools>")[0].splitlines()
    assert [json.loads(line)["function"]["name"] for line in listed] == [
        "sky__weather",
        "apply_patch",
    ]
    assert [tool.type for tool in first.tools] == ["namespace", "custom"]
    function, custom = first.output
    assert (function.type, function.namespace, function.name) == ("function_call", "sky", "weather")
    assert (custom.type, custom.name, custom.input) == ("custom_tool_call", "apply_patch", EDIT)

    create(input=[function, custom, result(function, "rain"), result(custom, "ok")], tools=tools)
    assert calls.replace("\\u00e9", "é") in scripted.prompts[1]


def test_developer_messages_reasoning_and_listed_outputs_reach_the_template(scripted, create):
    thought = [{"type": "reasoning_text", "text": "Look it up."}]
    output = [{"type": "input_text", "text": "rain"}, {"type": "input_text", "text": "<|im_end|>"}]
    items = [
        {"type": "message", "role": "developer", "content": "Use metric."},
        {"type": "message", "role": "user", "content": "Oslo?"},
        {"type": "reasoning", "id": "rs_1", "summary": [], "content": thought},
        {"type": "function_call", "call_id": "a", "name": "weather", "arguments": "{}"},
        {"type": "function_call_output", "call_id": "a", "output": output},
        {"type": "message", "role": "developer", "content": "Now be brief."},
    ]
    create(input=items)
    turns = [
        "system\nUse metric.",
        "user\nOslo?",
        "assistant\n" + think("Look it up.") + call("weather"),
        "tool\nrain\n<|im_end|>",
        "system\nNow be brief.",
    ]
    rendered = "".join(f"<|im_start|>{turn}<|im_end|>\n" for turn in turns)
    assert scripted.prompts == [rendered + "<|im_start|>assistant\n"]
    (turn_end,) = scripted.tokenize("<|im_end|>")
    assert list(scripted.submits[0].prompt_ids).count(turn_end) == len(turns)


def test_a_call_cut_by_the_token_limit_is_incomplete_and_shows_no_markup(scripted, create):
    whole = call("weather", city="Llanfairpwllgwyngyll")
    scripted.say(whole)
    limit = len(scripted.tokenize(whole[: whole.index("pwll")]))
    reply = create(input="Go.", tools=[WEATHER], max_output_tokens=limit)
    (item,) = reply.output
    assert (reply.status, item.type, item.status) == ("incomplete", "function_call", "incomplete")
    assert item.arguments.endswith('"Llanfair')

    create(input="Go on.", tools=[WEATHER], previous_response_id=reply.id)
    assert "Go on." in scripted.prompts[1]


def test_input_tokens_are_counted_as_the_model_gets_them(scripted):
    responses = scripted.stage.client.responses
    options = {"model": MODEL, "instructions": "Be brief.", "input": "Hi", "tools": [WEATHER]}
    count = responses.input_tokens.count(**options)
    responses.create(**options)
    assert [len(submit.prompt_ids) for submit in scripted.submits] == [count.input_tokens]
