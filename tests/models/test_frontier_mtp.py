"""The MTP layers of DeepSeek-V4 and GLM-5.3 agree with transformers' own layers, put together as
the makers describe. transformers runs neither itself."""

import pytest
import torch
from draft_probe import ours_in, probe
from frontier import InTransformers, frontier_oracle
from frontier_tensors import GLM_ROOT
from oracle import Errors
from replies import random_ids
from torch.nn.functional import linear, rms_norm


def last_output(module, run):
    outputs = []
    with module.register_forward_hook(lambda _, __, output: outputs.append(output)):
        run()
    return outputs[-1]


class Mtp:
    def __init__(self, oracle, dtype, prefix, epsilon):
        self.target = oracle.fp32 if dtype == torch.float32 else oracle.bf16
        self.own = {
            name.removeprefix(prefix): value
            for name, value in oracle.values.items()
            if name.startswith(prefix)
        }
        self.dtype, self.epsilon = dtype, epsilon

    def normed(self, rows, norm):
        return rms_norm(rows.float(), rows.shape[-1:], self.own[f"{norm}.weight"], self.epsilon).to(
            self.dtype
        )

    def projected(self, rows, module):
        return linear(rows, self.own[f"{module}.weight"].to(self.dtype))


class DeepseekMtp(Mtp):
    def __init__(self, oracle, dtype):
        super().__init__(oracle, dtype, "mtp.0.", 1e-6)
        values = {name: oracle.values[name] for name in ("embed.weight", "head.weight")}
        values |= {
            name if name.startswith(("norm", "hc_head")) else f"layers.0.{name}": value
            for name, value in self.own.items()
        }
        config = oracle.config | {"num_hidden_layers": 1, "num_hash_layers": 0}
        self.model = InTransformers(config, values, dtype).model

    def rows_of(self, ids):
        return last_output(
            self.target.model.model.layers[-1], lambda: self.target(ids, use_cache=False)
        )

    def draft(self, ids, rows):
        text = self.model.model
        embedded = self.projected(self.normed(text.embed_tokens(ids), "enorm"), "e_proj")
        streams = embedded[:, :, None] + self.projected(self.normed(rows, "hnorm"), "h_proj")
        with text.layers[0].register_forward_pre_hook(lambda *_: (streams,)):
            rows = last_output(text.layers[0], lambda: self.model(ids, use_cache=False))
        return self.model.lm_head(text.norm(text.hc_head(rows))), rows


class GlmMtp(Mtp):
    def __init__(self, oracle, dtype):
        super().__init__(oracle, dtype, f"{GLM_ROOT}layers.3.", 1e-5)
        values = oracle.values | {
            f"{GLM_ROOT}layers.1.{name}": value for name, value in self.own.items()
        }
        self.model = InTransformers(oracle.config, values, dtype).model

    def rows_of(self, ids):
        return last_output(
            self.target.model.model.language_model.norm, lambda: self.target(ids, use_cache=False)
        )

    def draft(self, ids, rows):
        text = self.model.model.language_model
        layer, mask = text.layers[1], torch.ones_like(ids, dtype=torch.bool)
        both = torch.cat(
            [self.normed(text.embed_tokens(ids), "enorm"), self.normed(rows, "hnorm")], -1
        )
        rows = self.projected(both, "eh_proj")
        rows = rows + layer.self_attn(layer.input_layernorm(rows), mask)[0]
        rows = self.normed(
            rows + layer.mlp(layer.post_attention_layernorm(rows)), "shared_head.norm"
        )
        return self.model.lm_head(rows), rows


@torch.inference_mode()
def logprobs_of(mtp, prompts, answers):
    logits = []
    for prompt, (reply, _, rounds) in zip(prompts, answers, strict=True):
        ids = prompt + reply
        every_row = mtp.rows_of(torch.tensor([ids]))
        for position, ours in rounds:
            tokens, rows = ids[1:position], every_row[:, : position - 1]
            for draft in torch.tensor(ours).argmax(-1).tolist():
                with mtp.target.precision():
                    scores, outputs = mtp.draft(torch.tensor([tokens]), rows)
                logits.append(scores[0, -1].float())
                tokens, rows = [*tokens, draft], torch.cat([rows, outputs[:, -1:]], 1)
    return torch.stack(logits).log_softmax(-1)


# GLM's layer has its pools one token later than in training, so its indexer drops nothing here.
@pytest.mark.parametrize(
    ("name", "kind", "sizes"),
    [("deepseek", DeepseekMtp, {}), ("glm-redhat", GlmMtp, {"index_topk": 256})],
    ids=["deepseek", "glm"],
)
def test_drafts_agree_after_a_prompt_and_after_a_hit(name, kind, sizes, device, tmp_path, report):
    oracle = frontier_oracle(name, tmp_path, **sizes)
    first = random_ids(131, seed=1)
    prompts = [first, [*first[:128], 7]]
    answers = [
        (reply, cached, rounds[:3]) for reply, cached, rounds in probe(tmp_path, device, prompts)
    ]
    assert [cached for _, cached, _ in answers] == [0, 128]

    truth = logprobs_of(kind(oracle, torch.float32), prompts, answers)
    yardstick = Errors.between(logprobs_of(kind(oracle, torch.bfloat16), prompts, answers), truth)
    ours = Errors.between(ours_in(answers), truth)
    report(f"{len(truth)} drafts; ours: {ours}; yardstick: {yardstick}")
    assert ours.within_bound_of(yardstick), f"{ours}; {yardstick}"
