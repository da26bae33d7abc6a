"""An override of config.json agrees with transformers on a config that has it written in."""

import json

import pytest
from checkpoints import make_oracle
from command import facts, run
from replies import ask, completion, random_ids, serve

YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 64}


def drop_scaling(folder, nested):
    """Leaves a plain rope, as transformers 4 writes it, or 5."""
    config = json.loads((folder / "config.json").read_text())
    theta = config.pop("rope_parameters")["rope_theta"]
    plain = {"rope_type": "default", "rope_theta": theta}
    config |= {"rope_parameters": plain} if nested else {"rope_theta": theta}
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("nested", "flags"),
    [
        (False, ["--rope-scaling", json.dumps(YARN)]),
        (True, ["--rope-scaling", "yarn", "--rope-scale", 4, "--yarn-orig-ctx", 64]),
        (True, ["--hf-overrides", json.dumps({"text_config": {"rope_parameters": YARN}})]),
    ],
    ids=["vllm", "llama.cpp", "hf-overrides"],
)
def test_yarn_needs_no_copy_of_the_folder(nested, flags, device, tmp_path, report):
    oracle = make_oracle("qwen3-yarn", tmp_path, rope_scaling=YARN)
    drop_scaling(oracle.folder, nested)
    body = completion(random_ids(200, seed=0), 20)
    with serve(oracle.folder, device, *flags) as server:
        report(oracle.assert_parity([ask(server, body)]))
    # Only the CPU's bound is tight enough to tell the two apart.
    with serve(oracle.folder, "cpu") as server:
        unscaled = ask(server, body)
    with pytest.raises(AssertionError):
        oracle.assert_parity([unscaled])


def test_a_theta_beside_the_rope_overrides_the_one_in_it(device, tmp_path, report):
    oracle = make_oracle("qwen3-yarn", tmp_path)
    config = json.loads((oracle.folder / "config.json").read_text())
    overrides = json.dumps({"rope_theta": config["rope_parameters"]["rope_theta"]})
    config["rope_parameters"]["rope_theta"] = 100
    (oracle.folder / "config.json").write_text(json.dumps(config))
    with serve(oracle.folder, device, "--hf-overrides", overrides) as server:
        report(oracle.assert_parity([ask(server, completion(random_ids(200, seed=0), 20))]))


def test_yarn_lengthens_the_context_of_a_config_with_a_text_model(shared_checkpoints):
    folder = shared_checkpoints / "Qwen--Qwen3.5-27B"
    flags = ["--rope-scaling", "yarn", "--rope-scale", 2, "--max-model-len", "600K"]
    result = run("check", folder, "--dummy-weight", "--device", "cpu", *flags)
    assert "the model's context is 524288 tokens" in result.stderr


def test_a_factor_of_1_changes_nothing(tiny_model):
    result = run("check", tiny_model, "--device", "cpu", "--rope-scale", 1, "--yarn-orig-ctx", 0)
    assert facts(result, "context") == ["8192 tokens"]


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--hf-overrides", '{"rope_thetta": 5}'], "rope_thetta means nothing to this model"),
        (["--hf-overrides", '{"eos_token_id": 5}'], "cannot set eos_token_id"),
        (["--hf-overrides", '{"rope_theta": "x"}'], "as overridden: rope_theta must be"),
        (["--rope-scale", 4], "name the kind"),
        (["--rope-scaling", "yran"], "yarn"),
        (["--rope-scaling", "none", "--hf-overrides", '{"rope_scaling": {}}'], "give one"),
    ],
)
def test_an_override_is_obeyed_or_refused(tiny_model, flags, complaint):
    result = run("check", tiny_model, "--device", "cpu", *flags)
    assert result.returncode != 0 and complaint in result.stderr
