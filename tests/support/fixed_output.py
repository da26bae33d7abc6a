"""A model folder whose vocabulary has whatever pieces a test wants the model to write."""

import json
import re
import subprocess

from server import BUILD
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

GEMMA = ["<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", '<|"|>']
MISTRAL = ["[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"]
GLM_TAGS = [f"<{end}{name}>" for name in ["tool_call", "arg_key", "arg_value"] for end in ["", "/"]]
DSML = "｜DSML｜"
KIMI = ["<|open|>", "<|close|>", "<|sep|>"]
SPECIAL = [
    *["<|im_start|>", "<|im_end|>", "<|python_tag|>", "<|eot_id|>", "<|start|>", "<|end|>"],
    *["<|channel|>", "<|message|>", "<|constrain|>", "<|call|>", "<|return|>"],
    *KIMI,
]
CHATML = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
QUESTION = {"role": "user", "content": "Weather?"}
# GPT-2's alphabet: a printable byte stands for itself, and the others follow 255.
PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
ALPHABET = {byte: byte for byte in PRINTABLE} | {
    byte: 256 + rank for rank, byte in enumerate(sorted(set(range(256)) - set(PRINTABLE)))
}


def tool(name, **properties):
    parameters = {"type": "object", "properties": properties}
    function = {"name": name, "description": "Ask", "parameters": parameters}
    return {"type": "function", "function": function}


def dsml(name, body, attributes=""):
    return f"<{DSML}{name}{attributes}>{body}</{DSML}{name}>"


def element(name, body, attributes=""):
    """Kimi K3's."""
    return f"<|open|>{name}{attributes}<|sep|>{body}<|close|>{name}<|sep|>"


def spell(piece):
    return piece.decode("latin-1").translate(ALPHABET)


def merge(parts):
    merged = []
    for kind, text in parts:
        assert text
        if merged and merged[-1][0] == kind != "call":
            merged[-1] = (kind, merged[-1][1] + text)
        else:
            merged.append((kind, text))
    return merged


def ask_text_driver(folder, *requests, parsers=()):
    """A refused folder is a ValueError."""
    lines = "".join(json.dumps(request) + "\n" for request in requests).encode()
    command = [BUILD / "bin" / "text_driver", folder, *parsers]
    done = subprocess.run(command, input=lines, capture_output=True)
    if done.returncode == 1:
        raise ValueError(done.stderr.decode())
    done.check_returncode()
    return [json.loads(line) for line in done.stdout.splitlines()]


class FixedOutputModel:
    def __init__(self, folder, ask):
        self.folder, self.ask = folder, ask
        self.template, self.special, self.parsers = CHATML, SPECIAL, ()

    def use_template_of(self, checkpoint):
        files = sorted(checkpoint.glob("chat_template*.jinja"))
        config = checkpoint / "tokenizer_config.json"
        self.template = (
            files[0].read_text() if files else json.loads(config.read_text())["chat_template"]
        )

    def save(self, pieces=()):
        tokens = dict.fromkeys([*map(chr, ALPHABET.values()), *map(spell, pieces)])
        tokenizer = Tokenizer(models.BPE({token: at for at, token in enumerate(tokens)}, []))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        tokenizer.decoder = decoders.ByteLevel()
        tokenizer.add_special_tokens(self.special)
        tokenizer.save(str(self.folder / "tokenizer.json"))
        (self.folder / "chat_template.jinja").write_text(self.template)
        return tokenizer

    def prompt(self, messages, **request):
        tokenizer = self.save()
        [reply] = self.ask({"messages": messages, **request})
        if "error" in reply:
            raise ValueError(reply["error"])
        return tokenizer.decode(reply["ids"], skip_special_tokens=False)

    def split(self, text, size):
        """Special tokens as strings, and between them pieces of size() bytes."""
        pieces = []
        for run in re.split(f"({'|'.join(map(re.escape, self.special))})", text):
            if run in self.special:
                pieces.append(run)
                continue
            data, at = run.encode(), 0
            while at < len(data):
                pieces.append(data[at : (at := at + size())])
        return pieces

    def play(self, *scripts):
        """Each script is the model's pieces, one to a step, and the request."""
        tokenizer = self.save({p for pieces, _ in scripts for p in pieces if isinstance(p, bytes)})
        vocab = tokenizer.get_vocab()
        requests = []
        for pieces, request in scripts:
            steps = [[vocab[spell(p) if isinstance(p, bytes) else p]] for p in pieces]
            requests.append({"messages": [QUESTION], "finish": "stop", **request})
            requests[-1]["steps"] = [*steps, []]
        replies = self.ask(*requests, parsers=self.parsers)
        for reply in replies:
            assert "error" not in reply
            reply["parts"] = merge(part for delta in reply["deltas"] for part in delta)
        return replies

    def reply(self, text, **request):
        """The reply when `text` comes a byte at a time, which must be as when it comes whole."""
        whole, bytewise = self.play(
            (self.split(text, lambda: len(text) * 4), request),
            (self.split(text, lambda: 1), request),
        )
        assert whole["parts"] == bytewise["parts"]
        return bytewise

    def parts(self, text, **request):
        return self.reply(text, **request)["parts"]
