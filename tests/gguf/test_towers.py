"""Towers from llama.cpp's converter see what transformers sees, and are found by their model."""

import json
import shutil

import gguf
import llama_cpp
import pytest
from command import run
from lifecycle import failure_of
from mock_hub import MODEL
from pictures import picture, say
from replies import ask, chat, serve
from safetensors.torch import load_file, save_file
from seeing import IMAGE_PAD, TEXT_MODELS, VISION_START, SeeingOracle, write_seeing_model

IMAGES = [picture(290, 250, 1), picture(200, 400, 2)]
MESSAGES = [say("user", "What is ", IMAGES[0], " beside ", IMAGES[1], "?")]
CPU = ["--device", "cpu", "--max-model-len", 512]


def as_published(folder, out):
    """The converter wants Qwen3-VL's stacks of experts transposed."""
    shutil.copytree(folder, out)
    tensors = load_file(out / "model.safetensors")
    stacks = [name for name in tensors if name.endswith(("gate_up_proj", "experts.down_proj"))]
    if "qwen3_vl" in folder.name:
        tensors |= {name: tensors[name].transpose(1, 2).contiguous() for name in stacks}
    save_file(tensors, out / "model.safetensors", {"format": "pt"})
    config = json.loads((out / "config.json").read_text())
    config["text_config"]["rope_parameters"].setdefault("mrope_section", [11, 11, 10])
    (out / "config.json").write_text(json.dumps(config))
    return out


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """It has a folder for each family, and under gguf/ another with the converter's files."""
    llama_cpp.source()
    root = tmp_path_factory.mktemp("towers")
    folders = [write_seeing_model(family, root / family) for family in TEXT_MODELS]
    llama_cpp.convert(*(as_published(folder, root / "gguf" / folder.name) for folder in folders))
    return root


def converted(root, family, name="model.gguf"):
    return root / "gguf" / family / name


@pytest.mark.parametrize("family", TEXT_MODELS)
def test_a_converted_tower_agrees(root, family, device, report):
    oracle = SeeingOracle(root / family).show(IMAGES)
    body = chat(MESSAGES, 40, ignore_eos=True, logit_bias={VISION_START: -100, IMAGE_PAD: -100})
    flags = ["--moe-cache-size", 12] * (family == "qwen3_vl_moe")
    with serve(converted(root, family), device, *flags) as server:
        reply = ask(server, body)
    assert reply.prompt_ids == oracle.prompt_of(MESSAGES)
    report(oracle.assert_parity([reply]))


def rewrite(file, out, keys=None, rename=lambda name: name):
    reader = gguf.GGUFReader(file)
    writer = gguf.GGUFWriter(out, reader.fields["general.architecture"].contents())
    for key, field in reader.fields.items():
        if not key.startswith("GGUF.") and key != "general.architecture":
            writer.add_key_value(key, field.contents(), *field.types)
    for key, value in (keys or {}).items():
        writer.kv_data[0].pop(key, None)
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    for tensor in reader.tensors:
        writer.add_tensor(rename(tensor.name), tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return out


def sees(model, *flags):
    result = run("check", model, *CPU, *flags)
    assert result.returncode == 0, result.stderr
    return "tokens each" in result.stdout


def test_a_tower_of_another_name_is_taken_only_if_it_can_be_no_other_models(root, tmp_path):
    model = shutil.copy(converted(root, "qwen3_5"), tmp_path)
    assert not sees(model)
    tower = converted(root, "qwen3_5", "mmproj.gguf")
    renamed = rewrite(tower, tmp_path / "mmproj-F16.gguf", {"general.name": "Other"})
    assert sees(model)
    shutil.copy(converted(root, "qwen3_5_moe"), tmp_path / "other.gguf")
    assert not sees(model) and sees(model, "-mm", renamed)
    shutil.copy(tower, tmp_path / "its-mmproj.gguf")
    assert sees(model) and not sees(model, "--no-mmproj")


@pytest.mark.parametrize(
    ("family", "keys", "cause"),
    [
        ("qwen3_vl", {}, "has 2 levels, but the model takes 0"),
        ("qwen3_5", {"clip.projector_type": "gemma4v"}, "of the kind gemma4v"),
        ("qwen3_5", {"clip.vision.window_size": 112}, "clip.vision.window_size"),
        ("qwen3_5", {"clip.vision.block_count": 2}, "v.blk.2."),
    ],
)
def test_a_tower_that_does_not_suit_leaves_text_unless_it_was_named(
    root, tmp_path, family, keys, cause
):
    model = shutil.copy(converted(root, "qwen3_5"), tmp_path)
    tower = rewrite(converted(root, family, "mmproj.gguf"), tmp_path / "mmproj.gguf", keys)
    for flags, status in [([], 0), (["--mmproj", tower], 1)]:
        result = run("check", model, *CPU, *flags)
        assert result.returncode == status and cause in result.stderr
    assert "name the model's own file" in run("check", tower, *CPU).stderr


def test_a_named_tower_that_is_overwritten_ends_the_server(root, tmp_path):
    tower = tmp_path / "tower.gguf"
    shutil.copy(converted(root, "qwen3_5", "mmproj.gguf"), tower)
    with serve(converted(root, "qwen3_5"), "cpu", "--mmproj", tower) as server:
        shutil.copy(converted(root, "qwen3_vl", "mmproj.gguf"), tower)
        assert "tower.gguf was modified" in failure_of(server)
    result = run("check", root / "qwen3_5", *CPU, "--mmproj", tower)
    assert "--mmproj is for a GGUF model" in result.stderr


def test_the_best_tower_is_downloaded_with_its_model(root, hub, tmp_path):
    (tmp_path / "F32").mkdir()
    model, prefix = converted(root, "qwen3_5"), tmp_path / "F32" / "tiny-F32"
    llama_cpp.program("llama-gguf-split", "--split-max-tensors", 40, model, prefix)
    parts = sorted(path.name for path in prefix.parent.iterdir())
    hub.files |= {f"F32/{name}": (prefix.parent / name).read_bytes() for name in parts}
    tower = converted(root, "qwen3_5", "mmproj.gguf").read_bytes()
    hub.files |= {"mmproj-F32.gguf": b"other", "mmproj-BF16.gguf": tower}

    def downloaded():
        return [request.path.split("/")[-1] for request in hub.downloads()]

    assert sees(f"{MODEL}:F32") and downloaded() == []
    with serve(f"{MODEL}:F32", "cpu", "--text-model-only"):
        assert downloaded() == parts
    with serve(f"{MODEL}:F32", "cpu") as server:
        assert ask(server, chat(MESSAGES, 1)).prompt_ids.count(IMAGE_PAD) > 100
    assert downloaded() == [*parts, "mmproj-BF16.gguf"]


def swap_mlps(name):
    return name.replace("ffn_up", "@").replace("ffn_down", "ffn_up").replace("@", "ffn_down")


def test_smolvlm_scores_as_from_safetensors_also_with_the_early_names(
    real_seeing_model, cpu_only, tmp_path
):
    llama_cpp.source()
    folder = shutil.copytree(real_seeing_model, tmp_path / "model")
    settings = json.loads((folder / "preprocessor_config.json").read_text())
    settings["size"] = {"longest_edge": 512}  # One square.
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    llama_cpp.convert(folder)
    # The converter takes 1e-5 where the config has none, and transformers 1e-6.
    epsilon = {"clip.vision.attention.layer_norm_epsilon": 1e-6}
    early = rewrite(folder / "mmproj.gguf", tmp_path / "early.gguf", epsilon, swap_mlps)
    replies = []
    for model, flags in [(folder, []), (folder / "model.gguf", ["--mmproj", early])]:
        with serve(model, "cpu", *flags) as server:
            replies.append(ask(server, chat([say("user", IMAGES[0], "Hm?")], 8, temperature=0)))
    original, ours = replies
    assert ours.all_ids == original.all_ids
    expected = [score.logprob for score in original.scores]
    assert [score.logprob for score in ours.scores] == pytest.approx(expected, abs=0.02)
