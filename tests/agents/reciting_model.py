"""A Llama whose weights are set so that a real rank writes one tool call, and then an answer.

Its layer's output weights are zero, so each token depends only on the one before it. The chat
template opens the assistant's turn with <|answer|> after a tool's result, and otherwise with
<|act|>, and each of those starts a chain of tokens.
"""

import json
from itertools import pairwise
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file
from server import ROOT
from tiny_llama import CONFIG
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

ANSWER = "The tool has spoken."
CONTEXT, VOCAB_SIZE, HIDDEN = 131072, 8192, 64
SPECIAL = ["<|im_start|>", "<|im_end|>", "<|act|>", "<|answer|>", "<image>"]
TOWER, SIDE = 16, 32  # The vision tower's width, and its square's pixels: 16 tokens.
CHAT_TEMPLATE = """\
{% set turn = namespace(opening="<|act|>") %}
{% for tool in tools or [] %}{{ tool | tojson }}
{% endfor %}
{% for message in messages %}
{% if message.role == "assistant" %}
{{ turn.opening }}{{ message.content or "" }}{% for call in message.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% set turn.opening = "<|act|>" %}
{% else %}
<|im_start|>{{ message.role }}
{% if message.content is string %}{{ message.content }}{% else %}
{% for part in message.content %}{{ part.text or "<image>" }}{% endfor %}{% endif %}<|im_end|>
{% if message.role == "tool" %}{% set turn.opening = "<|answer|>" %}{% endif %}
{% endif %}
{% endfor %}
{% if add_generation_prompt %}{{ turn.opening }}{% endif %}"""


def train_tokenizer(whole_pieces):
    """Trained on the manual: with a token for each byte, an agent's prompt would take a minute."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCAB_SIZE - len(whole_pieces),
        special_tokens=SPECIAL,
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    tokenizer.train([str(page) for page in sorted(ROOT.glob("docs/*.md"))], trainer)
    tokenizer.add_tokens(whole_pieces)
    return tokenizer


def make_weights(successors):
    embedding, head = np.zeros((2, VOCAB_SIZE, HIDDEN), np.float16)
    embedding[:, -1] = 1
    for axis, (token, successor) in enumerate(successors):
        embedding[token] = np.eye(HIDDEN)[axis]
        head[successor, axis] = 16  # A logit of 128, which wins at any usual temperature.
    norms = ["norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"]
    linears = [f"self_attn.{x}" for x in "qkvo"] + ["mlp.gate", "mlp.up", "mlp.down"]
    zeros = np.zeros((HIDDEN, HIDDEN), np.float16)
    return (
        {"model.embed_tokens.weight": embedding, "lm_head.weight": head}
        | {f"model.{name}.weight": np.ones(HIDDEN, np.float16) for name in norms}
        | {f"model.layers.0.{name}_proj.weight": zeros for name in linears}
    )


def write_reciting_model(out: Path, tool: str, **arguments) -> Path:
    call = ["<tool_call>", f"\n{json.dumps({'name': tool, 'arguments': arguments})}\n"]
    call.append("</tool_call>")
    tokenizer = train_tokenizer([*call, ANSWER])
    chains = [["<|act|>", *call, "<|im_end|>"], ["<|answer|>", ANSWER, "<|im_end|>"]]
    successors = [pair for chain in chains for pair in pairwise(map(tokenizer.token_to_id, chain))]
    config = CONFIG | {
        "vocab_size": VOCAB_SIZE,
        "hidden_size": HIDDEN,
        "intermediate_size": HIDDEN,
        "num_hidden_layers": 1,
        "num_attention_heads": 1,
        "max_position_embeddings": CONTEXT,
        "eos_token_id": tokenizer.token_to_id("<|im_end|>"),
    }
    out.mkdir()
    tokenizer.save(str(out / "tokenizer.json"))
    save_file(make_weights(successors), out / "model.safetensors", {"format": "pt"})
    (out / "config.json").write_text(json.dumps(config))
    (out / "tokenizer_config.json").write_text(json.dumps({"eos_token": "<|im_end|>"}))
    (out / "chat_template.jinja").write_text(CHAT_TEMPLATE)
    return out


def give_a_tower(folder: Path) -> Path:
    """Makes it an Idefics3, whose tower's weights are zero."""
    block = "vision_model.encoder.layers.0"
    linears = [*(f"self_attn.{x}_proj" for x in ("q", "k", "v", "out")), "mlp.fc1", "mlp.fc2"]
    norms = [f"{block}.layer_norm1", f"{block}.layer_norm2", "vision_model.post_layernorm"]
    weights = {f"{block}.{name}": (TOWER, TOWER) for name in linears}
    weights |= {name: (TOWER,) for name in norms}
    weights["vision_model.embeddings.patch_embedding"] = (TOWER, 3, 4, 4)
    shapes = {f"{name}.bias": (TOWER,) for name in weights}
    weights["vision_model.embeddings.position_embedding"] = ((SIDE // 4) ** 2, TOWER)
    weights["connector.modality_projection.proj"] = (HIDDEN, 4 * TOWER)
    shapes |= {f"{name}.weight": shape for name, shape in weights.items()}
    tensors = {f"model.{name}": np.zeros(shape, np.float16) for name, shape in shapes.items()}
    for name, tensor in load_file(folder / "model.safetensors").items():
        tensors[name.replace("model.", "model.text_model.")] = tensor.copy()
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})

    text = json.loads((folder / "config.json").read_text())
    vision = {"hidden_size": TOWER, "intermediate_size": TOWER, "image_size": SIDE, "patch_size": 4}
    config = {
        "model_type": "idefics3",
        "text_config": text,
        "vision_config": vision | {"num_hidden_layers": 1, "num_attention_heads": 1},
        "image_token_id": SPECIAL.index("<image>"),
    }
    (folder / "config.json").write_text(json.dumps(config))
    processor = {"max_image_size": {"longest_edge": SIDE}, "do_image_splitting": False}
    (folder / "preprocessor_config.json").write_text(json.dumps(processor))
    return folder
