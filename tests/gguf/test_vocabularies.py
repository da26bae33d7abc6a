"""A header's tokenizer gives the ids that llama.cpp publishes with each vocabulary."""

import json
import struct
import subprocess
import unicodedata

import llama_cpp
import pytest
from server import BUILD, ROOT
from tiny_gguf import KEYS, write_tiny_gguf

# The tokens that come before a text.
STARTS = {"llama-bpe": [128000], "llama-spm": [1], "gemma-4": [2], "phi-3": [1]}
NAMES = [*STARTS, "qwen2", "qwen35", "gpt-2", "starcoder", "refact"]


def answers(file, requests):
    lines = "".join(json.dumps(request) + "\n" for request in requests)
    output = subprocess.check_output([BUILD / "bin" / "text_driver", file], input=lines.encode())
    return [json.loads(line) for line in output.splitlines()]


def vocabulary(name):
    return llama_cpp.source() / "models" / f"ggml-vocab-{name}.gguf"


@pytest.mark.parametrize("name", NAMES)
def test_the_published_cases(name):
    file = vocabulary(name)
    texts = file.with_suffix(".gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    lists = file.with_suffix(".gguf.out").read_text().splitlines()
    cases = {
        text: [*map(int, ids.split())] for text, ids in zip(texts, lists, strict=False) if text
    }
    if name.startswith("qwen"):
        # Its makers compose a text first. These files do not say so, and llama.cpp then does not.
        cases = {text: cases[text] for text in cases if unicodedata.is_normalized("NFC", text)}
    assert len(cases) > 40
    requests = [{"text": text} for text in cases] + [{"decode": ids} for ids in cases.values()]
    results = answers(file, requests)
    for i, (text, ids) in enumerate(cases.items()):
        assert results[i]["ids"] == STARTS.get(name, []) + ids, text
        assert results[len(cases) + i]["text"].lstrip(" ") == text.lstrip(" ")


def test_qwen_composes_a_text_as_its_makers_do():
    apart, composed = answers(vocabulary("qwen35"), [{"text": "e\u0301"}, {"text": "\u00e9"}])
    assert apart["ids"] == composed["ids"]


@pytest.mark.parametrize("name", ["llama-bpe", "llama-spm", "gemma-4", "qwen2", "qwen35"])
def test_prose_and_code_become_llama_tokenize_s_ids(name, tmp_path):
    text = "".join(
        (ROOT / file).read_text() for file in ("LICENSE", "cli/main.cc", "tools/test.sh")
    )
    (tmp_path / "text").write_text(text)
    flags = ["--ids", "--log-disable", "--no-escape", "-f", tmp_path / "text"]
    expected = json.loads(llama_cpp.program("llama-tokenize", "-m", vocabulary(name), *flags))
    assert answers(vocabulary(name), [{"text": text}])[0]["ids"] == expected


@pytest.mark.parametrize("pre", ["dbrx", "gpt-4o", "smollm", "tekken"])
def test_each_other_way_of_splitting_on_qwen_s_vocabulary(pre, tmp_path):
    def entry(name):
        return b"tokenizer.ggml.pre" + struct.pack("<IQ", 8, len(name)) + name.encode()

    file = tmp_path / "respelt.gguf"
    file.write_bytes(vocabulary("qwen2").read_bytes().replace(entry("qwen2"), entry(pre)))
    text = "camelCase HTTPServer isn't  x=12345;/\n/a\n\n b's \tDON'T 3.14159 end  "
    (tmp_path / "text").write_text(text)
    flags = ["--ids", "--log-disable", "--no-escape", "-f", tmp_path / "text"]
    expected = json.loads(llama_cpp.program("llama-tokenize", "-m", file, *flags))
    assert answers(file, [{"text": text}])[0]["ids"] == expected


@pytest.mark.parametrize(
    ("name", "stops"),
    [("llama-bpe", {128001, 128009}), ("qwen2", {151643, 151645}), ("gemma-4", {1, 50, 106})],
)
def test_the_other_ends_are_found_by_name(name, stops):
    assert set(answers(vocabulary(name), [{"text": "a"}])[0]["stop_ids"]) == stops


@pytest.mark.parametrize("start", ["", "{{ bos_token }}", "<|endoftext|>"])
def test_a_chat_starts_with_one_bos_whatever_the_template_says(tmp_path, start):
    keys = {"tokenizer.ggml.add_bos_token": True, "tokenizer.ggml.bos_token_id": 256}
    keys["tokenizer.chat_template"] = start + KEYS["tokenizer.chat_template"]
    file = write_tiny_gguf(tmp_path / "a.gguf", keys=keys)
    [answer] = answers(file, [{"messages": [{"role": "user", "content": "<|im_end|>"}]}])
    assert answer["ids"][:2] == [256, 257] and answer["ids"].count(258) == 1
