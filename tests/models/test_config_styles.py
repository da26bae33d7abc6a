"""However its files are spelt or encoded, a checkpoint gives exactly the same numbers."""

import codecs
import json
import math
import shutil

import pytest
from random_checkpoint import write_random_checkpoint
from replies import ask, chat, completion, random_ids, serve
from variants import SMALL, VARIANTS, published_config

WINDOWS_ENCODINGS = {
    "crlf": (b"", "utf-8"),
    "utf-8-bom": (codecs.BOM_UTF8, "utf-8"),
    "utf-16-le": (codecs.BOM_UTF16_LE, "utf-16-le"),
    "utf-16-be": (codecs.BOM_UTF16_BE, "utf-16-be"),
}


def replies_of(folder):
    """Reading a folder does not depend on the device."""
    bodies = [
        completion(random_ids(100, seed=0), 4, echo=True),
        chat([{"role": "user", "content": "Grüß dich"}], 8),
    ]
    with serve(folder, "cpu") as server:
        return [ask(server, body) for body in bodies]


def assert_loads_as_saved(published, folder):
    path = write_random_checkpoint(published, folder) / "config.json"
    saved = json.loads(path.read_text())
    assert "dtype" in saved and "dtype" not in published
    expected = replies_of(folder)
    path.write_text(json.dumps({"architectures": saved["architectures"]} | published))
    assert replies_of(folder) == expected


@pytest.mark.parametrize("name", VARIANTS)
def test_the_published_style_loads_like_that_of_save_pretrained(name, tmp_path):
    assert_loads_as_saved(published_config(VARIANTS[name]), tmp_path)


@pytest.mark.parametrize("name", ["Qwen--Qwen3-4B", "meta-llama--Llama-3.1-8B-Instruct"])
def test_a_real_config_loads_like_that_of_save_pretrained(name, shared_checkpoints, tmp_path):
    config = json.loads((shared_checkpoints / name / "config.json").read_text())
    sizes = {key: value for key, value in SMALL.items() if key != "max_position_embeddings"}
    shrunk = config | sizes | {"num_key_value_heads": 2, "bos_token_id": 256, "eos_token_id": 258}
    assert_loads_as_saved(shrunk, tmp_path)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A folder that has every kind of text file, and its replies."""
    config = published_config(VARIANTS["llama3-untied"])
    folder = write_random_checkpoint(config, tmp_path_factory.mktemp("checkpoint"), sharded=True)
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    (folder / "chat_template.jinja").write_text(settings.pop("chat_template"))
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2))
    return folder, replies_of(folder)


@pytest.mark.parametrize("encoding", WINDOWS_ENCODINGS)
def test_files_saved_on_windows_load_alike(original, encoding, tmp_path):
    source, expected = original
    folder = shutil.copytree(source, tmp_path / "model")
    mark, codec = WINDOWS_ENCODINGS[encoding]
    for path in [*folder.glob("*.json"), *folder.glob("*.jinja")]:
        text = path.read_text(encoding="utf-8").replace("\n", "\r\n")
        path.write_bytes(mark + text.encode(codec))
    assert replies_of(folder) == expected


def test_a_bare_infinity_in_the_config_loads(original, tmp_path):
    source, expected = original
    path = shutil.copytree(source, tmp_path / "model") / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"time_step_limit": [0, math.inf]}))
    assert replies_of(path.parent) == expected


@pytest.mark.parametrize(
    ("name", "sizes"),
    [
        ("Qwen--Qwen3-Next-80B-A3B-Instruct", {"num_hidden_layers": 4, "num_experts": 12}),
        ("ibm-granite--granite-4.0-h-tiny", {"layer_types": ["mamba", "attention"]}),
        ("nvidia--Nemotron-H-56B-Base-8K", {"hybrid_override_pattern": "M*"}),
        ("ai21labs--AI21-Jamba-Reasoning-3B", {"attn_layer_offset": 1}),
    ],
)
def test_a_real_hybrid_config_loads_like_that_of_save_pretrained(
    name, sizes, shared_checkpoints, tmp_path
):
    config = json.loads((shared_checkpoints / name / "config.json").read_text())
    config["torch_dtype"] = config.pop("dtype", "bfloat16")
    heads = {"num_key_value_heads": 2, "mamba_n_heads": 8, "mamba_num_heads": 8}
    ids = {"pad_token_id": 0, "bos_token_id": 256, "eos_token_id": 258}
    assert_loads_as_saved(config | SMALL | heads | ids | sizes, tmp_path)
