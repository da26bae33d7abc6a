"""A generated corpus, tokenizers trained on it in each family's configuration, and the driver."""

import functools
import json
import random
import sysconfig
import unicodedata
from pathlib import Path

import pytest
from fixed_output import FixedOutputModel, ask_text_driver
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

SPECIAL = ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
ADDED = [
    AddedToken("<think>", normalized=False),
    AddedToken("<think>>", normalized=False),
    AddedToken("<｜User｜>", normalized=True),
    AddedToken("<left>", lstrip=True, normalized=False),
    AddedToken("<right>", rstrip=True, normalized=False),
    AddedToken("solo7", single_word=True, normalized=False),
]

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SIGNS = r" ?[^\s\p{L}\p{N}]+"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LLAMA3 = rf"{CONTRACTION}|{LEAD}\p{{L}}+|\p{{N}}{{1,3}}|{SIGNS}[\r\n]*|{SPACES}"
QWEN2 = LLAMA3.replace("{1,3}", "")
QWEN35 = QWEN2.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
O200K = (
    rf"{LEAD}{UPPER}*{LOWER}+{CONTRACTION}?|{LEAD}{UPPER}+{LOWER}*{CONTRACTION}?"
    rf"|\p{{N}}{{1,3}}|{SIGNS}[\r\n/]*|{SPACES}"
)
TEKKEN = O200K.replace(CONTRACTION + "?", "").replace("{1,3}", "")
DEEPSEEK = [
    r"\p{N}{1,3}",
    "[一-龥぀-ゟ゠-ヿ]+",
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+"""
    rf"| ?[\p{{P}}\p{{S}}]+[\r\n]*|{SPACES}",
]


def byte_level(*patterns, behavior="isolated", invert=False, **rest):
    splits = [pre.Split(Regex(pattern), behavior, invert) for pattern in patterns]
    last = pre.ByteLevel(add_prefix_space=False, use_regex=False)
    return {"pre_tokenizer": pre.Sequence([*splits, last]), "decoder": decoders.ByteLevel(), **rest}


def sentencepiece(strip=1, **rest):
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    decoder = decoders.Sequence(steps + [decoders.Strip(" ", 1, 0)] * strip)
    return {"decoder": decoder, "byte_fallback": True, "fuse_unk": True, "bos": True, **rest}


FAMILIES = {
    "gpt2-prefix-space": byte_level(pre_tokenizer=pre.ByteLevel(add_prefix_space=True)),
    "llama3": byte_level(LLAMA3, ignore_merges=True, bos=True),
    "qwen2": byte_level(QWEN2, normalizer=norm.NFC()),
    "qwen3.5": byte_level(QWEN35, normalizer=norm.NFC()),
    "gpt-oss": byte_level(O200K, ignore_merges=True),
    "tekken": byte_level(TEKKEN, behavior="removed", invert=True, ignore_merges=True, bos=True),
    "deepseek": byte_level(*DEEPSEEK, normalizer=norm.Sequence([])),
    "contiguous-nfkc": byte_level(r"\s|\d", behavior="contiguous", normalizer=norm.NFKC()),
    "llama2": sentencepiece(normalizer=norm.Sequence([norm.Prepend("▁"), norm.Replace(" ", "▁")])),
    "mistral": sentencepiece(pre_tokenizer=pre.Metaspace(prepend_scheme="first", split=False)),
    "metaspace-never": sentencepiece(0, pre_tokenizer=pre.Metaspace(prepend_scheme="never")),
    "gemma": sentencepiece(
        0, normalizer=norm.Replace(" ", "▁"), pre_tokenizer=pre.Split(" ", "merged_with_previous")
    ),
    "metaspace-unknown": sentencepiece(
        pre_tokenizer=pre.Metaspace(), decoder=decoders.Metaspace(), byte_fallback=False
    ),
}
DOWNLOADED = ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"]

# Latin with accents and marks, Greek, Cyrillic, Hebrew, Arabic, Devanagari, Thai, jamo, punctuation
# to arrows, kana, Han, Hangul, and presentation forms.
SCRIPTS = [
    (0x21, 0x7F), (0xA0, 0x370), (0x370, 0x400), (0x400, 0x460), (0x591, 0x5F5), (0x600, 0x700),
    (0x900, 0x970), (0xE00, 0xE60), (0x1100, 0x11A3), (0x2000, 0x2200), (0x3040, 0x3100),
    (0x4E00, 0x5000), (0xAC00, 0xAE00), (0xF900, 0xFFF0),
]  # fmt: skip
ODDITIES = [
    *" \t\n\r\v\f\0\x1c\x7f\x85\xa0\u180e\u2003\u200b\u2028\u3000\ufeff\ufffd▁_/",
    *["\r\n", "\n\n", "    ", " \n ", "'s", "'LL", "'ſ", "’t", "12345", "3.14", "²½Ⅷ", "camelCase"],
    *[
        "e\u0301",
        "a\u0323\u0307\u0301",
        "\u0338",
        "\u212b",
        "가\u11a7",
        "👩‍👩‍👧",
        "👍🏽",
        "🇳🇴",
        "❤️",
        "<0x41>",
    ],
    *[*SPECIAL, *(token.content for token in ADDED), "<|im_", "<|endoftext|>"],
]


@pytest.fixture(scope="session")
def corpus():
    """About a million characters: invented words in many scripts, emoji, oddities and real code."""
    rng = random.Random(0)
    # Only characters that are old enough for every library's Unicode tables.
    alphabets = [
        [c for c in map(chr, range(*script)) if unicodedata.ucd_3_2_0.category(c) != "Cn"]
        for script in SCRIPTS
    ] + [[chr(code) for code in range(0x1F300, 0x1F650)]]
    lexicons = [
        ["".join(rng.choices(letters, k=rng.randint(1, 7))) for _ in range(400)]
        for letters in alphabets
    ]
    texts = [a + b for a in ODDITIES for b in ODDITIES]
    for _ in range(2500):
        words = rng.choice(lexicons) + rng.choice(lexicons)[:40] + ODDITIES
        texts.append(rng.choice([" ", " ", ""]).join(rng.choices(words, k=rng.randint(2, 90))))
    for name in ["argparse", "difflib", "tarfile", "zipimport", "_pydecimal"]:
        code = Path(sysconfig.get_path("stdlib"), f"{name}.py").read_text()
        texts += [code[at : at + 1500] for at in range(0, len(code), 1500)]
    return texts


def train(texts, vocab_size, *, decoder, normalizer=None, pre_tokenizer=None, bos=False, **model):
    is_sentencepiece = "byte_fallback" in model
    tokenizer = Tokenizer(models.BPE(unk_token="<unk>" if is_sentencepiece else None, **model))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, pre_tokenizer
    tokenizer.decoder = decoder
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size,
        special_tokens=SPECIAL,
        show_progress=False,
        limit_alphabet=1000,
        initial_alphabet=[] if is_sentencepiece else pre.ByteLevel.alphabet(),
    )
    # Without these, so that no merge spells an added token.
    tokenizer.train_from_iterator([t.replace("<", "").replace("7", "") for t in texts], trainer)
    file = json.loads(tokenizer.to_str())
    vocab = file["model"]["vocab"]
    if model.get("byte_fallback"):
        vocab |= {f"<0x{byte:02X}>": len(vocab) + byte for byte in range(256)}
    if model.get("ignore_merges"):
        del file["model"]["merges"][-vocab_size // 4 :]  # Tokens that only a look-up reaches.
    tokenizer = Tokenizer.from_str(json.dumps(file))
    tokenizer.add_tokens(ADDED)
    if bos:
        frame = processors.TemplateProcessing(single="<s> $A", special_tokens=[("<s>", 1)])
        tokenizer.post_processor = processors.Sequence([processors.ByteLevel(), frame])
    return tokenizer


@pytest.fixture(scope="session")
def tokenizer_of(corpus):
    """The tokenizer of a family in FAMILIES, or of a model in DOWNLOADED."""

    @functools.cache
    def tokenizer_of(name):
        if name in FAMILIES:
            return train(corpus[::7], 4000, **FAMILIES[name])
        from huggingface_hub import hf_hub_download
        from huggingface_hub.errors import LocalEntryNotFoundError

        try:
            return Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))
        except LocalEntryNotFoundError:
            pytest.skip(f"{name} is not in the hub cache, and the hub cannot be reached")

    return tokenizer_of


@pytest.fixture(params=[*FAMILIES, *DOWNLOADED])
def each_tokenizer(request, tokenizer_of, tmp_path):
    """Each tokenizer in turn, saved in tmp_path."""
    tokenizer = tokenizer_of(request.param)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return tokenizer


@pytest.fixture
def ask(tmp_path):
    """Has text_driver.cc load tmp_path and answer requests."""

    return functools.partial(ask_text_driver, tmp_path)


@pytest.fixture
def model(tmp_path, ask):
    return FixedOutputModel(tmp_path, ask)
