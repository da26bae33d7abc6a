"""What the rank is given for a request's images, by the real frontend and tokenizer worker."""

import io
import json
import struct
import zlib

import numpy as np
import pytest
from pictures import (
    base64_of,
    chat_part,
    file_of,
    messages_part,
    picture,
    responses_part,
)
from PIL import Image, ImageOps

from .dialects import MESSAGES, RESPONSES, TEMPLATED
from .eyes import SMALL, TOWER, WHOLE, Eyes, user, write_eyes_model
from .stage import CHAT, Stage

SQUARES = TOWER | {
    "filter": "LANCZOS",
    "squares": {"longest_edge": 200, "side": 64, "splits": True},
}
PARTS = {CHAT: chat_part, RESPONSES: responses_part, MESSAGES: messages_part}
FOUR = "<image>" * 4  # Its tokens.


def text(words):
    return {"type": "text", "text": words}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_eyes_model(tmp_path_factory.mktemp("models") / "seeing")


@pytest.fixture(scope="module")
def shared_eyes(folder):
    with Stage(folder, max_body_bytes=1 << 24, tokenizer={"images": {"max_images": 9}}) as stage:
        yield Eyes(stage, folder)


@pytest.fixture
def eyes(shared_eyes):
    return shared_eyes.load(WHOLE)


def as_levels(values):
    return np.rint(np.asarray(values) * 255).astype(np.uint8)


@pytest.mark.parametrize(
    "size", [(64, 64), (80, 112), (1000, 563), (333, 777), (17, 9), (1, 1), (3000, 20), (9, 1500)]
)
def test_pixels_are_those_of_qwens_processor(eyes, size):
    from transformers.models.qwen2_vl.image_processing_pil_qwen2_vl import Qwen2VLImageProcessorPil

    image = picture(*size)
    areas = {"shortest_edge": 4096, "longest_edge": 300 * 1024}
    options = {"patch_size": 32, "merge_size": 1, "temporal_patch_size": 1, "do_normalize": False}
    theirs = Qwen2VLImageProcessorPil(size=areas, **options)(image)
    _, rows, cols = theirs["image_grid_thw"][0]
    patches = as_levels(theirs["pixel_values"]).reshape(rows, cols, 3, 32, 32)
    (ours,) = eyes.tiles(image)
    np.testing.assert_array_equal(ours, patches.transpose(0, 3, 1, 4, 2).reshape(ours.shape))
    assert ours.shape == (32 * rows, 32 * cols, 3)


@pytest.mark.parametrize(
    ("size", "edge", "splits"),
    [
        ((300, 170), 200, True),
        ((41, 97), 200, True),
        ((500, 500), 128, True),
        ((900, 7), 200, True),
        ((100, 60), 64, True),
        ((100, 60), 200, False),
    ],
)
def test_pixels_are_those_of_idefics3s_processor(eyes, size, edge, splits):
    from transformers.models.idefics3.image_processing_pil_idefics3 import Idefics3ImageProcessorPil

    image = picture(*size)
    sizes = {"size": {"longest_edge": edge}, "max_image_size": {"longest_edge": 64}}
    processor = Idefics3ImageProcessorPil(**sizes, do_image_splitting=splits, do_normalize=False)
    theirs = as_levels(processor([[image]])["pixel_values"][0]).transpose(0, 2, 3, 1)
    eyes.load(SQUARES | {"squares": {"longest_edge": edge, "side": 64, "splits": splits}})
    np.testing.assert_array_equal(eyes.tiles(image), theirs)


def turned(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return file_of(picture(96, 64), kind, exif=exif)


def interlaced(image):
    """Pillow reads Adam7, but does not write it."""
    starts = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    passes = [np.asarray(image)[y::down, x::step] for y, x, down, step in [*starts, (1, 0, 2, 1)]]
    rows = b"".join(b"\0" + row.tobytes() for one in passes for row in one)
    header = b"IHDR" + struct.pack(">II5B", *image.size, 8, 6, 0, 0, 1)
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in (header, b"IDAT" + zlib.compress(rows), b"IEND")
    )


def sample_files():
    rgb, rgba, palette = picture(96, 64), picture(96, 64, mode="RGBA"), picture(96, 64).quantize(40)
    frames = {"save_all": True, "append_images": [picture(96, 64, 1)]}
    return {
        "jpeg": file_of(rgb, "JPEG"),
        "jpeg-progressive": file_of(rgb, "JPEG", progressive=True, subsampling=0),
        "jpeg-grey": file_of(rgb.convert("L"), "JPEG"),
        "jpeg-cmyk": file_of(picture(96, 64, mode="CMYK"), "JPEG"),
        **{f"jpeg-turned-{way}": turned("JPEG", way) for way in range(2, 9)},
        "png-alpha": file_of(rgba),
        "png-opaque-alpha": file_of(rgb.convert("RGBA")),
        "png-interlaced": interlaced(rgba),
        "png-grey-alpha": file_of(rgba.convert("LA")),
        "png-palette": file_of(palette),
        "png-palette-transparent": file_of(palette, transparency=3),
        "png-1-bit": file_of(rgb.convert("1")),
        "png-turned": turned("PNG", 6),
        "webp": file_of(rgb, "WEBP"),
        "webp-lossless-alpha": file_of(rgba, "WEBP", lossless=True),
        "webp-animated": file_of(rgb, "WEBP", **frames),
        "webp-turned": turned("WEBP", 8),
        "gif-interlaced": file_of(palette, "GIF"),
        "gif-transparent": file_of(palette, "GIF", transparency=3, interlace=False),
        "gif-animated": file_of(rgb, "GIF", **frames),
    }


FILES = sample_files()


@pytest.mark.parametrize("name", FILES)
def test_a_file_is_read_as_pillow_reads_it(eyes, name):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(FILES[name]))).convert("RGBA")
    theirs = Image.new("RGB", image.size, "white")
    theirs.paste(image, mask=image)
    np.testing.assert_allclose(eyes.tiles(FILES[name])[0].astype(int), theirs, rtol=0, atol=1)


def test_sixteen_bits_are_scaled_to_eight(eyes):
    levels = np.random.default_rng(0).integers(0, 1 << 16, (64, 64), np.uint16)
    (ours,) = eyes.tiles(Image.fromarray(levels))
    np.testing.assert_array_equal(ours, np.dstack([levels >> 8] * 3))


def test_base64_may_be_wrapped_unpadded_or_of_the_other_alphabet(eyes):
    for extra in range(3):
        plain = base64_of(file_of(SMALL) + bytes(extra))
        wrapped = "\r\n".join(plain[at : at + 76] for at in range(0, len(plain), 76)) + "\n"
        for data in [wrapped, plain.rstrip("="), plain.replace("+", "-").replace("/", "_")]:
            np.testing.assert_array_equal(eyes.tiles(f"DATA:image/jpeg;base64,{data}"), [SMALL])


def png_that_claims(width, height):
    """Its pixels are missing, so only its header can be why it is refused."""
    file = bytearray(file_of(SMALL)[:60])
    file[16:24] = struct.pack(">II", width, height)
    file[29:33] = struct.pack(">I", zlib.crc32(file[12:29]))
    return bytes(file)


def with_size(file, at, layout, *size):
    return file[:at] + struct.pack(layout, *size) + file[at + struct.calcsize(layout) :]


FAULTS = {
    "jpeg": (FILES["jpeg"][:1500], "is a damaged JPEG"),
    "progressive": (FILES["jpeg-progressive"][:-900], "is a damaged JPEG"),
    "png": (FILES["png-alpha"][:-900], "is a damaged PNG"),
    "webp": (FILES["webp"][:-900], "is a damaged WebP"),
    "gif": (FILES["gif-interlaced"][:-900], "is a damaged GIF"),
    "bmp": (file_of(SMALL, "BMP"), "is not a JPEG, PNG, WebP or GIF"),
    "large-png": (png_that_claims(9000, 9000), "has 9000 x 9000 pixels, but the limit"),
    "large-gif": (with_size(FILES["gif-animated"], 6, "<HH", 60000, 50000), "60000 x 50000 pixels"),
    "large-jpeg": (
        with_size(FILES["jpeg"], FILES["jpeg"].index(b"\xff\xc0") + 5, ">HH", 50000, 60000),
        "60000 x 50000 pixels",
    ),
    "narrow": (picture(402, 2), "at most 200 times"),
    "not-base64": ("data:image/png;base64,no*ne", "is not valid base64"),
    "empty": ("data:image/png;base64,", "is empty"),
    "not-encoded": ("data:image/svg+xml,<svg/>", "must start like"),
    "bare": ("iVBORw0K", "has no valid URL"),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_faulty_image_is_refused_with_its_place_and_cause(eyes, name):
    image, cause = FAULTS[name]
    message = eyes.refusal(chat_part(SMALL), chat_part(image))
    assert "`messages[0].content[1]" in message and cause in message


def test_limits_on_the_number_and_the_tokens(eyes):
    assert "has 10 images, but the limit is 9" in eyes.refusal(*[chat_part(SMALL)] * 10)
    large = chat_part(Image.new("RGB", (640, 480)))
    assert "maximum context length is 2048" in eyes.refusal(*[large] * 7)


@pytest.mark.parametrize("path", TEMPLATED)
def test_images_stand_among_the_text_and_count_as_tokens(eyes, path):
    wide = picture(96, 64, 1)
    parts = [text("a"), text("b <image>"), PARTS[path](SMALL), PARTS[path](wide), text("c")]
    submit, prompt, tiles = eyes.submit(path, [user(*parts)])
    assert prompt == f"[user]ab <image>{FOUR}{'<image>' * 6}c<|im_end|>"
    assert [(tile.position, tile.rows, tile.cols) for tile in submit.tiles] == [
        (16, 2, 2),
        (20, 2, 3),
    ]
    np.testing.assert_array_equal(tiles[1], wide)
    usage = eyes.answer["usage"]
    assert usage.get("prompt_tokens", usage.get("input_tokens")) == 28


def tool_loop(path, *parts):
    asked = {"role": "user", "content": "Go."}
    if path == CHAT:
        call = {"id": "a", "function": {"name": "f", "arguments": "{}"}}
        result = {"role": "tool", "tool_call_id": "a", "content": list(parts)}
        return [asked, {"role": "assistant", "tool_calls": [call]}, result]
    if path == RESPONSES:
        call = {"type": "function_call", "call_id": "a", "name": "f", "arguments": "{}"}
        return [asked, call, {"type": "function_call_output", "call_id": "a", "output": parts}]
    call = {"type": "tool_use", "id": "a", "name": "f", "input": {}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": list(parts)}
    return [asked, {"role": "assistant", "content": [call]}, user(result)]


@pytest.mark.parametrize("path", TEMPLATED)
def test_a_tools_image_is_seen(eyes, path):
    _, prompt, tiles = eyes.submit(path, tool_loop(path, text("Here:"), PARTS[path](SMALL)))
    assert f"Here:{FOUR}" in prompt
    np.testing.assert_array_equal(tiles, [SMALL])


@pytest.mark.parametrize("path", TEMPLATED)
def test_a_faulty_image_is_refused_wherever_it_is_unless_the_model_is_blind(eyes, path):
    damaged, garbled = PARTS[path](b"GIF89a"), json.dumps(PARTS[path](b"ABC"))
    garbled = json.loads(garbled.replace(base64_of(b"ABC"), "no*ne"))
    hello = user(text("Hello"))
    for image, cause in [(damaged, "is a damaged GIF file"), (garbled, "is not valid base64")]:
        histories = [[{"role": role, "content": [image]}, hello] for role in ("system", "user")]
        histories += [[hello, {"role": "assistant", "content": [image]}, hello]]
        for items in [*histories, tool_loop(path, image)]:
            assert cause in eyes.load(WHOLE).refusal_of(path, items)
            assert "left out: this model reads only text" in eyes.load(None).submit(path, items)[1]


@pytest.mark.parametrize("path", TEMPLATED)
def test_text_parts_are_joined_as_the_template_does_and_notes_have_lines(eyes, path):
    parts = [text("a"), text("b")]
    items = [{"role": role, "content": parts} for role in ("system", "user", "assistant")]
    items += tool_loop(path, text("c"), text("d"), {"type": "file"}, text("e"), text("f"))
    prompt = eyes.submit(path, items)[1]
    assert prompt.startswith("[system]ab<|im_end|>[user]ab<|im_end|>[assistant]ab<|im_end|>")
    assert "cd\n[file left out: this model reads only text]\nef" in prompt
    shown = user(*parts, PARTS[path](SMALL), text("c"), text("d"))
    note = f"[{shown['content'][2]['type']} left out: this model reads only text]"
    prompt = eyes.load(None).submit(path, [shown, items[2], user(text("e"))])[1]
    assert f"ab\n{note}\ncd" in prompt


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("{{ m.content }}", "a\nb;a\nb;"),
        ("{{ '' + m.content }}", "a\nb;a\nb;"),
        ("{{ m.content if m.content is string else m.content[0].text }}", "a\nb;a\nb;"),
        (
            "{{ m.content if m.content is string else m.content[0].text ~ '+' ~ "
            "m.content[1:] | map(attribute='text') | join }}",
            "a+b;a+b;",
        ),
        (
            "{% if m.content is string %}{{ m.content }}{% elif m.role == 'user' %}"
            "{{ m.content | map(attribute='text') | join('+') }}{% endif %}",
            "a\nb;a+b;",
        ),
    ],
)
def test_line_breaks_join_the_parts_that_a_template_would_not_write(folder, content, expected):
    template = "{% for m in messages %}" + content + ";{% endfor %}"
    items = [{"role": role, "content": [text("a"), text("b")]} for role in ("system", "user")]
    with Stage(folder, tokenizer={"chat_template": template}) as stage:
        assert Eyes(stage, folder).load(None).submit(CHAT, items)[1] == expected


@pytest.mark.parametrize("name", ["Qwen3.6-35B-A3B", "Qwen3.8-27B-FP8", "Qwen3-VL-8B-Instruct"])
def test_a_published_template_shows_the_users_and_the_tools_image(name, shared_checkpoints, folder):
    source = (shared_checkpoints / f"Qwen--{name}" / "chat_template.jinja").read_text()
    template = source.replace("<|image_pad|>", "<image>")
    items = [*tool_loop(MESSAGES, messages_part(SMALL)), user(messages_part(SMALL), text("And?"))]
    with Stage(folder, tokenizer={"chat_template": template}) as stage:
        _, prompt, _ = Eyes(stage, folder).load(WHOLE).submit(MESSAGES, items)
    shown = f"<|vision_start|>{FOUR}<|vision_end|>"
    assert f"<tool_response>\n{shown}\n</tool_response>" in prompt and f"{shown}And?" in prompt


def test_a_stored_response_keeps_its_image_and_a_count_includes_it(eyes):
    first, *_ = eyes.submit(RESPONSES, [user(responses_part(SMALL))])
    more = [{"role": "user", "content": "And?"}]
    second, *_ = eyes.submit(RESPONSES, more, previous_response_id=eyes.answer["id"])
    assert list(second.tiles) == list(first.tiles) != []
    body = {"messages": [user(messages_part(SMALL))]}
    count = eyes.stage.ask("/v1/messages/count_tokens", body).reply()[1]
    assert count["input_tokens"] == len(first.prompt_ids)


def test_a_message_that_ends_with_an_image_has_its_boundary_there(eyes):
    messages = [user(text("ab"), chat_part(SMALL)), user(chat_part(SMALL)), user(text("c"))]
    submit, *_ = eyes.submit(CHAT, messages)
    assert list(submit.boundaries) == [12, 23, 31]


@pytest.mark.parametrize("path", TEMPLATED)
def test_a_model_that_reads_only_text_refuses_an_image_only_in_the_newest_message(eyes, path):
    eyes.load(None)
    image = PARTS[path](SMALL)
    note = f"[{image['type']} left out: this model reads only text]"
    shown, hello = user(text("Look."), image, text("Well?")), user(text("Hello"))
    for items, expected in [
        ([shown, {"role": "assistant", "content": "No."}, hello], f"Look.\n{note}\nWell?"),
        ([shown, hello], f"Look.\n{note}\nWell?"),  # The user goes on after the refusal.
        ([{"role": "system", "content": [image]}, hello], f"]{note}<"),
        ([hello, {"role": "assistant", "content": [image]}, hello], f"]{note}<"),
        (tool_loop(path, text("1"), image), f"1\n{note}"),
    ]:
        assert expected in eyes.submit(path, items)[1]
    refusal = eyes.refusal(text("Look."), image, path=path)
    assert "[0].content[1]` has the type" in refusal and "reads only text" in refusal


@pytest.mark.parametrize(
    "template",
    [
        # It would print nothing of a plain string.
        "{% for m in messages %}{% for p in m.content %}{{ p.text }}{% endfor %}{% endfor %}",
        "{% for m in messages %}{{ m.content }}{% endfor %}",
    ],
)
def test_a_template_may_want_only_lists_and_must_write_the_images(folder, template):
    with Stage(folder, tokenizer={"chat_template": template}) as stage:
        eyes = Eyes(stage, folder).load(WHOLE)
        assert eyes.submit(CHAT, [user(text("Hello"))])[1] == "Hello"
        assert "writes 0 image tokens for these 1" in eyes.refusal(text("a"), chat_part(SMALL))
