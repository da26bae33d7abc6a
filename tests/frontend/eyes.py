"""A stand-in for a rank with a vision tower, and a model whose template writes images."""

import itertools

import numpy as np
from pictures import (
    chat_part,
    picture,
)
from scripted_model import write_agent_model
from tiny_llama import IM_END
from tokenizers import Tokenizer

from .dialects import BODIES, RESPONSES
from .stage import CHAT, encode

MARKERS = ["<image>", "<fake_token_around_image>", "<global-img>"]
TEMPLATE = (
    "{% for m in messages %}[{{ m.role }}]{% if m.content is string %}{{ m.content }}{% else %}"
    "{% for part in m.content %}{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}"
    "{% endif %}<|im_end|>{% endfor %}"
)
TOWER = {"image_token_id": IM_END + 1, "token_side": 32, "max_tile_tokens": 300}
WHOLE = TOWER | {"whole": {"min_pixels": 4096, "max_pixels": 300 * 1024}}
SMALL = picture(64, 64)


def write_eyes_model(folder):
    out = write_agent_model(folder, MARKERS, special=True)
    (out / "chat_template.jinja").write_text(TEMPLATE)
    return out


def user(*parts):
    return {"role": "user", "content": list(parts)}


class Eyes:
    """Plays a rank with a vision tower."""

    def __init__(self, stage, folder):
        self.stage = stage
        self.probe_ids = itertools.count(1 << 30)  # Past the frontend's.
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))

    def load(self, vision):
        limits = {"vocab_size": 512, "max_model_len": 2048, "max_context": 2048}
        self.stage.become_ready(limits=limits | ({"vision": vision} if vision else {}))
        # A request by way of the frontend could overtake that status. This one follows it.
        probe = {"request_id": next(self.probe_ids)}
        generate = probe | {"token_ids": {"ids": [1]}}
        self.stage.send("tokenizer0", encode("ToTokenizer", generate=generate))
        self.stage.receive("rank0", "ToRank", "submit")
        self.stage.send("tokenizer0", encode("ToTokenizer", cancel=probe))
        self.stage.receive("rank0", "ToRank", "cancel")
        return self

    def submit(self, path, items, **fields):
        """Returns the submission, the prompt's text and the pixels of each tile."""
        body = BODIES[path] | {"input" if path == RESPONSES else "messages": items} | fields
        with self.stage.ask(path, body) as connection:
            submit = self.stage.receive("rank0", "ToRank", "submit")
            tiles = [self.pixels(submit, index) for index in range(len(submit.tiles))]
            self.stage.play(submit, [IM_END], "FINISH_REASON_STOP")
            status, self.answer = connection.reply()
            assert status == 200
        text = self.tokenizer.decode(list(submit.prompt_ids), skip_special_tokens=False)
        return submit, text, tiles

    def pixels(self, submit, index):
        wish = {"request_id": submit.request_id, "wanted_tiles": [index]}
        self.stage.send("tokenizer0", encode("ToTokenizer", output={"sequences": [wish]}))
        rgb = self.stage.receive("rank0", "ToRank", "pixels").rgb
        return np.frombuffer(rgb, np.uint8).reshape(32 * submit.tiles[index].rows, -1, 3)

    def tiles(self, image):
        return self.submit(CHAT, [user(chat_part(image))])[2]

    def refusal(self, *parts, path=CHAT):
        return self.refusal_of(path, [user(*parts)])

    def refusal_of(self, path, items):
        body = BODIES[path] | {"input" if path == RESPONSES else "messages": items}
        status, answer = self.stage.ask(path, body).reply()
        assert status == 400
        return answer["error"]["message"]
