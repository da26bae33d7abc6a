"""A real engine's NaN, from the sampler to the client."""

import shutil

import numpy as np
from safetensors.numpy import load_file, save_file
from server import Server

DAMAGED = 300


def test_logits_that_are_not_finite_fail_their_request_alone(tiny_model, tmp_path, device):
    folder = shutil.copytree(tiny_model, tmp_path / "damaged")
    tensors = load_file(folder / "model.safetensors")
    tensors["model.embed_tokens.weight"][DAMAGED] = np.nan
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    with Server(folder, "--device", device) as server:
        for fields in [{}, {"response_format": {"type": "json_object"}}]:
            body = {"prompt": [1, DAMAGED, 2], "max_tokens": 1} | fields
            status, reply = server.request("/v1/completions", body)
            assert status == 500
            assert "not finite" in reply["error"]["message"]
            assert server.request("/v1/completions", body | {"prompt": [1, 2]})[0] == 200
