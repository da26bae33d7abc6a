"""A trained model gives transformers' answers about pictures that the test draws."""

import json

import pytest
import torch
from oracle import BOUND, Oracle, logits_before
from pictures import say
from PIL import Image, ImageDraw, ImageFont
from replies import ask, chat, serve
from transformers import AutoModelForImageTextToText, AutoTokenizer, Idefics3Processor
from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil

MAX_TOKENS = 48  # Past the answer's end, so that there are enough values for percentiles.


def disc(colour):
    image = Image.new("RGB", (600, 260), "white")
    ImageDraw.Draw(image).ellipse((210, 40, 390, 220), fill=colour)
    return image


def sign(words):
    image = Image.new("RGB", (600, 200), "white")
    ImageDraw.Draw(image).text((60, 50), words, "black", ImageFont.load_default(90))
    return image


class Shown:
    """The model, with the pixels of the prompts that it is given."""

    def __init__(self, model, inputs):
        self.model, self.config, self.device = model, model.config, model.device
        with torch.inference_mode():
            features = model.get_image_features(inputs["pixel_values"], return_dict=True)
        self.rows = features.pooler_output

    def __call__(self, ids, **options):
        return self.model(ids, image_hidden_states=self.rows, **options)


@pytest.fixture(scope="module")
def folder(real_seeing_model, device, tmp_path_factory):
    """On the CPU these pictures are cut into two squares, and not into eight."""
    if device != "cpu":
        return real_seeing_model
    out = tmp_path_factory.mktemp("smolvlm")
    for path in real_seeing_model.iterdir():
        if path.name != "preprocessor_config.json":
            (out / path.name).symlink_to(path.resolve())
    settings = json.loads((real_seeing_model / "preprocessor_config.json").read_text())
    settings["size"] = {"longest_edge": 640}
    (out / "preprocessor_config.json").write_text(json.dumps(settings))
    return out


def test_greedy_answers_are_those_of_transformers(folder, device, report):
    questions = [
        (disc("red"), "What colour is the circle?", "red"),
        (sign("SLUICE 47"), "What does the text say?", "47"),
    ]
    processor = Idefics3Processor(
        Idefics3ImageProcessorPil.from_pretrained(folder),
        AutoTokenizer.from_pretrained(folder),
        image_seq_len=64,
        chat_template=json.loads((folder / "chat_template.json").read_text())["chat_template"],
    )
    model = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.float32)
    oracle = Oracle(folder, model)
    with serve(folder, device) as server:
        bodies = [
            chat([say("user", *each[:2])], MAX_TOKENS, temperature=0, ignore_eos=True)
            for each in questions
        ]
        replies = [ask(server, body) for body in bodies]
    for (image, question, word), reply in zip(questions, replies, strict=True):
        parts = [{"type": "image"}, {"type": "text", "text": question}]
        text = processor.apply_chat_template(
            [{"role": "user", "content": parts}], add_generation_prompt=True
        )
        inputs = processor(text=text, images=[image], return_tensors="pt")
        assert reply.prompt_ids == inputs["input_ids"][0].tolist()
        oracle.fp32 = Shown(model, inputs)
        if reply.in_fp32:
            oracle.bf16 = oracle.fp32
        else:
            rounded = AutoModelForImageTextToText.from_pretrained(folder, dtype=torch.bfloat16)
            oracle.bf16 = Shown(rounded, inputs)
        parity = oracle.assert_parity([reply])
        logits = logits_before(oracle.fp32, reply.all_ids, len(reply.prompt_ids))
        gaps = logits.amax(-1) - logits[range(len(logits)), reply.token_ids]
        assert gaps.max() <= BOUND * parity.yardstick.p95
        assert word in reply.text.lower()
        report(f"{reply.text!r}, of which {int((gaps > 0).sum())} tokens are near-ties; {parity}")
