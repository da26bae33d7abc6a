"""An MTP block that llama.cpp's converter has put in a file of its own."""

import shutil

import llama_cpp
import pytest
from command import run
from draft_probe import assert_same_drafts
from gguf_oracle import converted, copies_to_convert
from lifecycle import failure_of, wait_for
from mock_hub import MODEL
from mtp import add_mtp
from process_tree import kill
from random_checkpoint import random_model, save_checkpoint
from replies import serve
from variants import VARIANTS, published_config

FAMILIES = ["qwen3.5", "qwen3.5-moe", "qwen3-next"]
MTP = "mtp-F32.gguf"
CPU = ["--device", "cpu", "--max-model-len", 512]


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    llama_cpp.source()
    root, copies = tmp_path_factory.mktemp("mtp"), []
    for name in FAMILIES:
        config = published_config(VARIANTS[name]) | {"mlp_only_layers": []}
        model = random_model(config)
        save_checkpoint(model, root / name)
        add_mtp(model, root / name)
        copies.append(copies_to_convert(root / name, config | {"mtp_num_hidden_layers": 1})[0])
    llama_cpp.convert(*copies, mtp_apart=True)
    llama_cpp.convert(shutil.copytree(copies[0], root / "whole"))
    return root


def mtp_of(root, name):
    return converted(root / name).with_name(MTP)


@pytest.mark.parametrize("name", FAMILIES)
def test_it_drafts_as_from_safetensors(root, name, cpu_only):
    assert_same_drafts(converted(root / name), root / name)


def test_one_that_is_damaged_or_another_models_is_left_out(root, tmp_path):
    model = shutil.copy(converted(root / "qwen3.5"), tmp_path)
    shutil.copy(mtp_of(root, "qwen3.5-moe"), tmp_path)
    assert "this model has none" in run("check", model, *CPU, "--speculation", "mtp").stderr
    (tmp_path / MTP).write_bytes(mtp_of(root, "qwen3.5").read_bytes()[:-100])
    for mode, status in [("auto", 0), ("mtp", 1)]:
        result = run("check", model, *CPU, "--speculation", mode)
        assert result.returncode == status and MTP in result.stderr
    assert "name the model's own file" in run("check", mtp_of(root, "qwen3.5"), *CPU).stderr


def test_a_restart_takes_up_no_file_that_was_not_there_at_the_start(root, tmp_path):
    with serve(shutil.copy(converted(root / "qwen3.5"), tmp_path), "cpu") as server:
        shutil.move(shutil.copy(mtp_of(root, "qwen3.5"), tmp_path / "partial"), tmp_path / MTP)
        wait_for(lambda: "It serves the old one" in server.log)
        kill(server, "scheduler")
        assert "now goes with another tower or MTP file" in failure_of(server)


def test_it_is_downloaded_only_where_it_drafts(root, hub):
    hub.files["tiny-F32.gguf"] = converted(root / "qwen3.5").read_bytes()
    hub.files["tiny-WHOLE.gguf"] = (root / "whole" / "model.gguf").read_bytes()
    hub.files["mtp-Q8_0.gguf"] = mtp_of(root, "qwen3.5").read_bytes()
    hub.files["mtp-BF16.gguf"] = b"other"
    for tag, mode, file in [
        ("WHOLE", "mtp", "tiny-WHOLE.gguf"),
        ("F32", "lookup", "tiny-F32.gguf"),
        ("F32", "mtp", "mtp-Q8_0.gguf"),
    ]:
        before = len(hub.downloads())
        with serve(f"{MODEL}:{tag}", "cpu", "--speculation", mode):
            assert [got.path.split("/")[-1] for got in hub.downloads()[before:]] == [file]
    with serve(f"{MODEL}:WHOLE", "cpu", "--speculation", "mtp") as server:
        assert "mtp-Q8_0.gguf" not in server.log
