"""transformers as the judge of the server's log-probabilities.

The truth is its FP32 run, and the yardstick is how far its own BF16 run strays from that. The CPU
back end rounds only keys and values, so its yardstick is an FP32 run that does the same. All are
teacher-forced on the ids that the server returned, in one pass.
"""

import copy
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from random_checkpoint import as_its_makers_mean
from replies import NUM_TOP, Reply
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache, PreTrainedModel
from transformers.cache_utils import CacheLayerMixin
from transformers.utils import logging

logging.disable_progress_bar()  # type: ignore[no-untyped-call]

# The bound: at the median and the 95th percentile, our error is at most this many yardsticks.
BOUND = 2
# Percentiles overlook a fault at a few positions, such as the first after a cache hit.
WORST_BOUND = 4
# What the order of FP32 sums alone can change. It matters for a model without attention.
FP32_NOISE = 2e-5

# Makes a model round what the server rounds on purpose.
Rounding = Callable[[PreTrainedModel], AbstractContextManager[object]]


@dataclass(frozen=True)
class Errors:
    """Absolute errors in log-probability."""

    median: float
    p95: float
    worst: float

    @staticmethod
    def between(values: torch.Tensor, truth: torch.Tensor, least: float = 0) -> "Errors":
        quantiles = (values - truth).abs().quantile(torch.tensor([0.5, 0.95, 1.0]))
        return Errors(*quantiles.clamp(min=least).tolist())

    def within_bound_of(self, yardstick: "Errors") -> bool:
        return (
            self.median <= BOUND * yardstick.median
            and self.p95 <= BOUND * yardstick.p95
            and self.worst <= WORST_BOUND * yardstick.worst
        )

    def __str__(self) -> str:
        return f"median {self.median:.2g}, p95 {self.p95:.2g}, worst {self.worst:.2g}"


@dataclass(frozen=True)
class Parity:
    count: int
    ours: Errors
    yardstick: Errors
    worst_at: int  # The position of our worst error.
    # The most by which a token that was not reported beats the last of the true top ones.
    oversight: float

    def __str__(self) -> str:
        return f"{self.count} values; ours: {self.ours}; yardstick: {self.yardstick}"


class Bf16Cache(DynamicCache):
    def update(self, keys: torch.Tensor, values: torch.Tensor, *rest: Any, **named: Any) -> Any:
        return super().update(keys.bfloat16().float(), values.bfloat16().float(), *rest, **named)


def bf16_cache(model: PreTrainedModel) -> Bf16Cache | None:
    """None for a model without attention."""
    cache = Bf16Cache(config=model.config)
    return cache if any(isinstance(layer, CacheLayerMixin) for layer in cache.layers) else None


@torch.inference_mode()
def logits_before(
    model: PreTrainedModel, ids: Sequence[int], first: int, cache: DynamicCache | None = None
) -> torch.Tensor:
    """Row i holds the logits from which ids[first + i] is drawn."""
    inputs = torch.tensor([ids[:-1]], device=model.device)
    caching = {"use_cache": cache is not None, "past_key_values": cache}
    output = model(inputs, logits_to_keep=len(ids) - first, **caching)
    logits: torch.Tensor = output.logits[0].float().cpu()
    return logits


def in_bf16(model: PreTrainedModel) -> PreTrainedModel:
    """`model.to` would round the rope's frequencies too, which loading in BF16 does not."""
    with model.device:
        config = copy.deepcopy(model.config)
        twin = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)  # type: ignore
    twin.load_state_dict(model.state_dict())
    return as_its_makers_mean(twin.eval())


def by_conversation(replies: Sequence[Reply]) -> list[list[Reply]]:
    """Groups each reply behind a longer one that starts with it: one run judges them all."""
    groups: list[list[Reply]] = []
    for reply in sorted(replies, key=lambda reply: -len(reply.all_ids)):
        ids = reply.all_ids
        group = next((group for group in groups if group[0].all_ids[: len(ids)] == ids), None)
        if group is None:
            groups.append([reply])
        else:
            group.append(reply)
    return groups


def is_part_of_a_character(text: str) -> bool:
    return "\ufffd" in text or text.startswith("bytes:\\x")


class Oracle:
    def __init__(self, folder: Path, model: PreTrainedModel | None = None) -> None:
        """`model`, in FP32, stands in for weights that transformers cannot read as they are."""
        self.folder = folder
        self.tokenizer = AutoTokenizer.from_pretrained(folder)
        self.given = model is not None
        self.fp32 = self._load(torch.float32) if model is None else model

    def _load(self, dtype: torch.dtype) -> PreTrainedModel:
        return as_its_makers_mean(AutoModelForCausalLM.from_pretrained(self.folder, dtype=dtype))

    @cached_property
    def bf16(self) -> PreTrainedModel:
        return in_bf16(self.fp32) if self.given else self._load(torch.bfloat16)

    def rounded_cache(self, model: PreTrainedModel) -> DynamicCache | None:
        """One that rounds what the CPU back end rounds."""
        return bf16_cache(model)

    @cached_property
    def ids_by_text(self) -> dict[str, int]:
        """The API names top tokens by their text, which tells only whole characters apart."""
        singles = [[token] for token in range(len(self.tokenizer))]
        texts = self.tokenizer.backend_tokenizer.decode_batch(singles, skip_special_tokens=False)
        return {text: i for i, text in enumerate(texts) if not is_part_of_a_character(text)}

    def measure(
        self, replies: Sequence[Reply], rounding: Rounding = nullcontext, in_fp32: bool = False
    ) -> Parity:
        """Compares the log-probabilities of the replies' own tokens and of their top tokens.
        `rounding` applies to the yardstick, and never to the truth."""
        tables, oversights = [], []
        for group in by_conversation(replies):
            ids, first = group[0].all_ids, min(reply.scores[0].position for reply in group)
            truth = logits_before(self.fp32, ids, first).log_softmax(-1)
            model = self.fp32 if in_fp32 else self.bf16
            with rounding(model):
                cache = self.rounded_cache(model) if in_fp32 else None
                yardstick = logits_before(model, ids, first, cache).log_softmax(-1)
            for reply in group:
                rows = [score.position - first for score in reply.scores]
                table, oversight = self._tabulate(reply, truth[rows], yardstick[rows])
                tables.append(table)
                oversights.append(oversight)
        position, ours, fp32, bf16 = torch.cat(tables, dim=1)
        return Parity(
            count=len(ours),
            ours=Errors.between(ours, fp32),
            yardstick=Errors.between(bf16, fp32, FP32_NOISE),
            worst_at=int(position[(ours - fp32).abs().argmax()]),
            oversight=max(oversights),
        )

    def assert_parity(self, replies: Sequence[Reply], rounding: Rounding = nullcontext) -> Parity:
        in_fp32 = all(reply.in_fp32 for reply in replies)
        parity = self.measure(replies, rounding, in_fp32)
        worst = max(parity.ours.worst, parity.oversight)
        if in_fp32 and worst > WORST_BOUND * parity.yardstick.worst:
            # Even FP32 can part at a router's near-tie, so single values have BF16's bound.
            allowed = self.measure(replies, rounding).yardstick.worst
            parity = replace(parity, yardstick=replace(parity.yardstick, worst=allowed))
        assert parity.ours.within_bound_of(parity.yardstick), f"{parity}; at {parity.worst_at}"
        assert parity.oversight <= WORST_BOUND * parity.yardstick.worst, "a top token is missing"
        return parity

    def _tabulate(
        self, reply: Reply, fp32: torch.Tensor, bf16: torch.Tensor
    ) -> tuple[torch.Tensor, float]:
        """Returns the rows position, ours, FP32 and BF16, with a column for each reported value,
        and the reply's Parity.oversight."""
        ids, first = reply.all_ids, reply.scores[0].position
        entries = []
        for row, score in enumerate(reply.scores):
            entries.append((row, ids[score.position], score.logprob))
            named = [text for text in score.top if not is_part_of_a_character(text)]
            entries += [(row, self.ids_by_text[text], score.top[text]) for text in named]
        rows, tokens, ours = map(torch.tensor, zip(*entries, strict=True))

        unreported = fp32.clone()
        unreported[rows, tokens] = -torch.inf
        best_unreported = unreported[:, list(self.ids_by_text.values())].amax(-1)
        oversight = (best_unreported - fp32.topk(NUM_TOP).values[:, -1]).max().item()
        table = torch.stack([rows + first, ours, fp32[rows, tokens], bf16[rows, tokens]])
        return table, oversight

    def assert_greedy(self, replies: Sequence[Reply], max_tokens: int) -> str:
        """Each reply is what `generate` writes in FP32, unless they part at a near-tie: two tokens
        closer together than the bound on our error. Returns a summary."""
        parity = self.assert_parity(replies)
        near_tie, same = BOUND * parity.yardstick.p95, 0
        for reply in replies:
            logits = logits_before(self.fp32, reply.all_ids, len(reply.prompt_ids))
            gaps = logits.amax(-1) - logits[range(len(logits)), reply.token_ids]
            assert gaps.max() <= near_tie, (
                f"token {gaps.argmax()} of {reply.text!r} is not the best"
            )
            if gaps.max() == 0:
                assert reply.text == self._generate(reply.prompt_ids, max_tokens)
                same += 1
        summary = f"{same} of {len(replies)} texts are the same"
        assert same >= len(replies) / 4, summary
        return f"{summary}; {parity}"

    def _generate(self, prompt_ids: list[int], max_tokens: int) -> str:
        prompt = torch.tensor([prompt_ids])
        mask = torch.ones_like(prompt)
        ids = self.fp32.generate(  # type: ignore[misc]
            prompt, attention_mask=mask, max_new_tokens=max_tokens, do_sample=False
        )
        return str(self.tokenizer.decode(ids[0, len(prompt_ids) :], skip_special_tokens=True))
