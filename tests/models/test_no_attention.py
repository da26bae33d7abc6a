"""A model with no attention layer needs no KV cache, and still has a prefix cache."""

import pytest
from checkpoints import make_oracle
from command import run
from replies import MODEL_NAME, PAGE_TOKENS, ask, completion, random_ids
from server import Server

ONLY_MAMBA = {
    "nemotron-h": {"hybrid_override_pattern": "M-M-", "num_hidden_layers": 4},
    "jamba": {"attn_layer_period": 8, "attn_layer_offset": 4},
}


@pytest.mark.parametrize("name", ONLY_MAMBA)
def test_only_mamba_layers_serve_cached_turns_and_are_profiled(name, device, tmp_path, report):
    oracle = make_oracle(name, tmp_path, **ONLY_MAMBA[name])
    # The KV cache's size is left to the memory plan.
    flags = ["--device", device, "--state-cache-size", 16]
    with Server(oracle.folder, "--served-model-name", MODEL_NAME, *flags) as server:
        first = ask(server, completion(random_ids(90, seed=1), 20, echo=True))
        second = ask(server, completion(first.all_ids + random_ids(20, seed=2), 8))
    assert second.cached_tokens >= len(first.all_ids) - PAGE_TOKENS
    assert "KV cache 0 B" not in server.log
    report(oracle.assert_parity([first, second]))

    result = run("profile", oracle.folder, "--step", "2x1@40", *flags)
    assert result.returncode == 0, result.stderr
    assert " scan " in result.stdout and "attention" not in result.stdout
