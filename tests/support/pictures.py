"""Pictures that tests draw, and the parts in which each dialect takes them."""

import base64
import io
from typing import Any

import numpy as np
from PIL import Image

Json = dict[str, Any]


def picture(width: int, height: int, seed: int = 0, mode: str = "RGB") -> Image.Image:
    """Blotches with grain, so that both a wrong place and a wrong filter show."""
    rng = np.random.default_rng(seed)
    channels = len(mode)
    coarse = rng.integers(0, 256, (height // 12 + 1, width // 12 + 1, channels))
    blotches = coarse.repeat(12, 0).repeat(12, 1)[:height, :width]
    pixels = (blotches + rng.integers(-30, 31, blotches.shape)).clip(0, 255).astype(np.uint8)
    return Image.frombytes(mode, (width, height), pixels.tobytes())


def file_of(image: Image.Image, kind: str = "PNG", **options: Any) -> bytes:
    out = io.BytesIO()
    image.save(out, kind, **options)
    return out.getvalue()


def base64_of(image: Image.Image | bytes) -> str:
    return base64.b64encode(image if isinstance(image, bytes) else file_of(image)).decode()


def url_of(image: Image.Image | bytes | str) -> str:
    """Whatever the file is, it is called a PNG."""
    return image if isinstance(image, str) else f"data:image/png;base64,{base64_of(image)}"


def chat_part(image: Image.Image | bytes | str) -> Json:
    return {"type": "image_url", "image_url": {"url": url_of(image)}}


def responses_part(image: Image.Image | bytes | str) -> Json:
    return {"type": "input_image", "image_url": url_of(image)}


def messages_part(image: Image.Image | bytes | str) -> Json:
    if isinstance(image, str):
        return {"type": "image", "source": {"type": "url", "url": image}}
    source = {"type": "base64", "media_type": "image/png", "data": base64_of(image)}
    return {"type": "image", "source": source}


def say(role: str, *content: Image.Image | str) -> Json:
    """A message of Chat's."""
    parts = [{"type": "text", "text": x} if isinstance(x, str) else chat_part(x) for x in content]
    return {"role": role, "content": parts}
