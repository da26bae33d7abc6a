"""A tokenizer for checkpoints with random weights: one byte is one token, so lengths are exact."""

import json
from collections.abc import Sequence
from pathlib import Path

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

SPECIAL_TOKENS = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
# Around an image, and in place of each of its tokens.
IMAGE_MARKERS = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>"]
SEEING_TEMPLATE = CHAT_TEMPLATE.replace(
    "{{ m.content }}",
    "{% if m.content is string %}{{ m.content }}{% else %}{% for part in m.content %}"
    "{% if part.type == 'text' %}{{ part.text }}"
    "{% else %}<|vision_start|><|image_pad|><|vision_end|>{% endif %}{% endfor %}{% endif %}",
)


def plain_pieces(count: int) -> list[str]:
    """Ids below 256 are the bytes, and any other id N reads " wN"."""
    pieces: list[str] = sorted(pre_tokenizers.ByteLevel.alphabet())
    return pieces + [f"\u0120w{i}" for i in range(len(pieces), count)]


def write_tokenizer(
    out: Path, vocab_size: int, first_special: int, marker_ids: Sequence[int] = ()
) -> None:
    """With ids for the IMAGE_MARKERS, the template writes images."""
    pieces = plain_pieces(vocab_size)
    special = dict(enumerate(SPECIAL_TOKENS, first_special))
    special |= dict(zip(marker_ids, IMAGE_MARKERS, strict=False))
    for id_, text in special.items():
        pieces[id_] = text
    tokenizer = Tokenizer(models.BPE({piece: i for i, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([AddedToken(text, special=True) for text in special.values()])
    tokenizer.save(str(out / "tokenizer.json"))
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": "<|im_end|>",
        "chat_template": SEEING_TEMPLATE if marker_ids else CHAT_TEMPLATE,
    }
    (out / "tokenizer_config.json").write_text(json.dumps(settings))
