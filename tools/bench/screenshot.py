"""A PNG like the screenshots that coding agents send: an editor, and a page with a photo."""

import base64
import io
import random
import string

import numpy as np
from PIL import Image, ImageDraw, ImageFont

WIDTH, HEIGHT = 1920, 1080
COLOURS = ["#d4d4d4", "#569cd6", "#ce9178", "#6a9955", "#dcdcaa"]


def write_lines(draw: ImageDraw.ImageDraw, left: int, right: int, colours: list[str]) -> None:
    font = ImageFont.load_default(14)
    for top in range(48, HEIGHT - 20, 20):
        at, end = left + 28.0 * random.randrange(4), random.uniform(left, right - 80)
        while at < end:
            word = "".join(random.choices(string.ascii_lowercase, k=random.randint(2, 10))) + " "
            draw.text((at, top), word, random.choice(colours), font)
            at += draw.textlength(word, font)


def photograph(width: int, height: int) -> Image.Image:
    rng = np.random.default_rng()
    coarse = Image.fromarray(rng.integers(8, 248, (9, 16, 3), np.uint8)).resize((width, height))
    grain = rng.integers(-3, 4, (height, width, 3))
    return Image.fromarray((np.asarray(coarse) + grain).clip(0, 255).astype(np.uint8))


def fresh_screenshot() -> str:
    """As a data URL. It has an alpha channel, as those of macOS and Windows do."""
    image = Image.new("RGBA", (WIDTH, HEIGHT), "#1e1e1e")
    draw = ImageDraw.Draw(image)
    draw.rectangle((0, 0, 280, HEIGHT), "#252526")
    draw.rectangle((1200, 0, WIDTH, HEIGHT), "white")
    draw.rectangle((0, 0, WIDTH, 36), "#3c3c3c")
    write_lines(draw, 12, 280, COLOURS[:1])
    write_lines(draw, 320, 1200, COLOURS)
    write_lines(draw, 1230, WIDTH, ["#202020"])
    image.paste(photograph(480, 270), (1320, 120))
    file = io.BytesIO()
    image.save(file, "PNG")
    return "data:image/png;base64," + base64.b64encode(file.getvalue()).decode()
