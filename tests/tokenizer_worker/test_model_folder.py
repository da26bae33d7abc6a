"""A whole model folder, held against transformers' AutoTokenizer."""

import json
import shutil

import pytest
from tokenizers import AddedToken, Tokenizer
from transformers import AutoTokenizer

CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
TURNS = [
    {"role": "system", "content": "Answer briefly."},
    {"role": "user", "content": " Cafe\u0301, 天気 or 👩‍👩‍👧?\n"},
    {"role": "assistant", "content": "<think>Hm.</think>Tea.", "reasoning_content": "Neither."},
    {"role": "user", "content": "And in Oslo?"},
]
CALL = {"name": "weather", "arguments": {"city": "Oslo", "days": 2, "margin": 0.1}}
TOOL_TURNS = [
    *TURNS,
    {
        "role": "assistant",
        "content": "",
        "tool_calls": [{"id": "call12345", "type": "function", "function": CALL}],
    },
    {"role": "tool", "content": "Snow", "tool_call_id": "call12345"},
]
SCHEMA = {"type": "object", "properties": {"city": {"type": "string", "description": "Where"}}}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "weather", "description": "Ask", "parameters": SCHEMA},
    }
]


@pytest.fixture
def write(tmp_path, tokenizer_of):
    """Saves a family's tokenizer in tmp_path, and each keyword as a JSON file of that name."""

    def write(family, **files):
        tokenizer_of(family).save(str(tmp_path / "tokenizer.json"))
        for name, content in files.items():
            (tmp_path / f"{name}.json").write_text(json.dumps(content))

    return write


def assert_chat_matches(folder, ask, messages, tools=None, **arguments):
    expected = AutoTokenizer.from_pretrained(folder).apply_chat_template(
        messages, tools=tools, add_generation_prompt=True, **arguments
    )
    [reply] = ask({"messages": messages, "tools": tools, "arguments": arguments})
    assert reply.get("ids", reply) == expected["input_ids"]


def test_real_models_chat_matches(real_model, tmp_path, ask):
    for file in real_model.glob("*.json"):
        shutil.copy(file, tmp_path)
    assert_chat_matches(tmp_path, ask, TURNS)
    assert_chat_matches(tmp_path, ask, TURNS[1:])


@pytest.mark.parametrize(
    ("family", "checkpoint"),
    [("qwen2", "Qwen--Qwen3-4B"), ("llama3", "meta-llama--Llama-3.1-8B-Instruct")],
)
def test_published_templates_chat_matches(
    family, checkpoint, shared_checkpoints, write, tmp_path, ask
):
    published = json.loads((shared_checkpoints / checkpoint / "tokenizer_config.json").read_text())
    config = {"chat_template": published["chat_template"], "bos_token": "<s>"}
    write(family, tokenizer_config=config)
    assert_chat_matches(tmp_path, ask, TURNS, enable_thinking=False)
    assert_chat_matches(tmp_path, ask, TOOL_TURNS, TOOLS)


@pytest.mark.parametrize("model_type", ["llama", "mistral"])
@pytest.mark.parametrize(
    "settings",
    [{}, {"legacy": True}, {"add_prefix_space": False}, {"add_bos_token": False}],
    ids=str,
)
def test_llama_tokenizer_settings_match(model_type, settings, corpus, write, tmp_path, ask):
    config = {"tokenizer_class": "LlamaTokenizer", "chat_template": CHATML, **settings}
    write("llama2", tokenizer_config=config, config={"model_type": model_type})
    oracle = AutoTokenizer.from_pretrained(tmp_path)
    texts = corpus[::20]
    expected = oracle(texts)["input_ids"]
    assert [reply["ids"] for reply in ask(*({"text": text} for text in texts))] == expected
    decoded = ask(*({"decode": ids} for ids in expected))
    assert [reply["text"] for reply in decoded] == oracle.decode(expected, skip_special_tokens=True)
    assert_chat_matches(tmp_path, ask, TURNS)


def test_settings_add_tokens_and_change_their_flags(write, tokenizer_of, tmp_path, ask):
    added = {
        4: {"content": "<|im_end|>", "special": True, "rstrip": True},
        tokenizer_of("qwen2").get_vocab_size(): {"content": "<new>", "special": False},
    }
    write("qwen2", tokenizer_config={"added_tokens_decoder": added, "pad_token": "self"})
    text = "a<|im_end|>  <new> myself"
    assert ask({"text": text})[0]["ids"] == AutoTokenizer.from_pretrained(tmp_path).encode(text)


def test_named_templates_and_the_special_tokens_map_are_used(write, tmp_path, ask):
    templates = [
        {"name": "default", "template": "{{ bos_token }}" + CHATML},
        {"name": "tool_use", "template": "{{ tools | tojson }}{{ eos_token }}" + CHATML},
    ]
    tokens = {"bos_token": {"content": "<s>", "normalized": False}, "eos_token": "</s>"}
    write("qwen2", tokenizer_config={"chat_template": templates}, special_tokens_map=tokens)
    assert_chat_matches(tmp_path, ask, TURNS)
    assert_chat_matches(tmp_path, ask, TURNS, TOOLS)


def test_template_loads_alike_from_each_place_and_encoding(write, tmp_path, ask):
    write("qwen2", chat_template={"chat_template": CHATML})
    expected = ask({"messages": TURNS})[0]["ids"]
    write("qwen2", tokenizer_config={"chat_template": "The file wins."})
    for encoding in ["utf-8", "utf-8-sig", "utf-16"]:
        (tmp_path / "chat_template.jinja").write_text(CHATML, encoding, newline="\r\n")
        assert ask({"messages": TURNS})[0]["ids"] == expected


def test_boundaries_fall_where_messages_end(each_tokenizer, tmp_path, ask):
    (tmp_path / "chat_template.jinja").write_text(CHATML)
    words = ["alpha", "beta", "gamma"]
    [reply] = ask({"messages": [{"role": "user", "content": f"one, {word}"} for word in words]})
    for word, boundary in zip(words, reply["boundaries"], strict=True):
        before, after = (each_tokenizer.decode(reply["ids"][: boundary + n]) for n in (0, 1))
        assert before.endswith(word) or (word not in before and word in after)


@pytest.mark.parametrize("family", ["qwen2", "contiguous-nfkc", "gemma"])
@pytest.mark.parametrize("normalized", [False, True])
def test_no_message_can_hold_a_special_token(family, normalized, tokenizer_of, tmp_path, ask):
    tokenizer = Tokenizer.from_str(tokenizer_of(family).to_str())
    tokenizer.add_special_tokens([AddedToken("<|turn|>", normalized=normalized, special=True)])
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    template = "{% for m in messages %}{{ m.content }}<|turn|>{% endfor %}"
    (tmp_path / "chat_template.jinja").write_text(template)
    contents = ["e\u0301 " * 9 + "<|turn|>", "\u212b<|turn|> <|", "＜|turn|＞", "<|turn|>"]
    [reply] = ask({"messages": [{"role": "user", "content": text} for text in contents]})
    assert reply["ids"].count(tokenizer.token_to_id("<|turn|>")) == len(contents)
    assert tokenizer.decode(reply["ids"]).count("|turn|") == len(contents)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("tokenizer.json", '{"model": {"vocab"', "cut off"),
        ("tokenizer.json", "version https://git-lfs.github.com/spec/v1", "Git LFS"),
        ("tokenizer_config.json", '{"chat_template": 5}', "chat_template"),
        ("generation_config.json", '{"temperature": -1}', "temperature"),
        ("generation_config.json", '{"eos_token_id": "2"}', "eos_token_id"),
        ("chat_template.jinja", "{% for m in messages %}", "line 1"),
    ],
)
def test_broken_file_is_refused_with_its_name_and_cause(name, content, cause, write, tmp_path, ask):
    write("qwen2")
    (tmp_path / name).write_text(content)
    with pytest.raises(ValueError, match=f"{name}.*{cause}"):
        ask()
