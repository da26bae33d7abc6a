"""Grammars with no model, through their driver program."""

import json

REGEX, EBNF, STRUCTURAL_TAG = range(3)
JSON = {"type": "schema", "index": 0}
ARGUMENTS = {"type": "arguments", "index": 0}
SPECIAL = ["<|call|>", '<|"|>', "<|open|>", "<|close|>", "<|sep|>"]
# Like a trained vocabulary's, these cross the ends of strings, keys, numbers and characters.
WORDS = [
    *['",', '":', '","', '":"', '"}', '"]', '{"', '["', '""', '"",""', 'a","a', '":1,"', "},{"],
    *['a"', '\\"', "\\n", "\\u00", "\\\\", ",1,", "1,1", "10", "00", "000", "0.", "e-", "-1"],
    *["ab", "abc", " a", "the", " word", "a" * 40, "é", "aé", "日本", "😀", "\n\n", "    "],
    *[
        "true",
        "false",
        "null",
        "</",
        ">\n",
        "\n<",
        "<parameter=",
        "\n</parameter>\n",
        "<f=",
        "</f>",
    ],
]
PIECES = [bytes([byte]) for byte in range(255)] + [word.encode() for word in WORDS]
PIECES += [b"\xe6\x97", b"a\xc3", b'\xa9"', b"a"]
TEXT_TOKENS = len(PIECES)
PIECES += [name.encode() for name in [*SPECIAL, "<|end|>"]]


def weight(piece):
    """Towards what ends a value, so that most replies end."""
    if piece in (b'"', b"]", b"}", b",", b"\n</parameter>\n", b"<|end|>", b'<|"|>'):
        return 25
    return 0.05 if piece.isspace() or piece[0] > 127 or piece[0] < 32 else 1


def tokenize(text, longest):
    """The longest piece at each place, or single bytes. \\x01 marks a special token."""
    rest, ids = text.encode(), []
    while rest:
        special = rest[0] == 1
        rest = rest[special:]
        among = range(TEXT_TOKENS, len(PIECES)) if special else range(255, TEXT_TOKENS)
        found = [id_ for id_ in among if (longest or special) and rest.startswith(PIECES[id_])]
        ids.append(max(found, key=lambda id_: len(PIECES[id_]), default=rest[0]))
        rest = rest[len(PIECES[ids[-1]]) :]
    return ids


class Refusal(Exception):
    pass


class Grammar:
    def __init__(self, ask, job):
        self._ask, self._job = ask, job

    def run(self, **fields):
        answer = self._ask({"replies": [], "walks": 0, "audit": True} | self._job | fields)
        if "error" in answer:
            raise Refusal(answer["error"])
        return answer

    def accepts(self, text, **fields):
        """Whether every mask lets the text through, however it is cut into tokens."""
        replies = [tokenize(text, longest) for longest in (True, False)]
        whole, bytewise = self.run(replies=replies, **fields)["accepted"]
        assert whole == bytewise, text
        return whole

    def samples(self, count=20, length=300):
        walks = [w for w in self.run(walks=count, length=length)["walks"] if w is not None]
        assert len(walks) >= count / 4
        return [b"".join(PIECES[id_] for id_ in walk).decode() for walk in walks]


class Grammars:
    def __init__(self, process):
        self._process = process
        special = list(range(TEXT_TOKENS, len(PIECES)))
        pieces, weights = [list(piece) for piece in PIECES], [weight(piece) for piece in PIECES]
        self._send({"pieces": pieces, "weights": weights, "special": special, "eos": special[-1]})

    def schema(self, schema, strict=True, node=JSON):
        schemas = [{"json": json.dumps(schema), "strict": strict}]
        return Grammar(self._ask, {"format": node, "schemas": schemas})

    def grammar(self, syntax, text, **node):
        given = {"syntax": syntax, "text": text if isinstance(text, str) else json.dumps(text)}
        job = {"format": {"type": "reply_grammar"} | node, "schemas": [], "grammar": given}
        return Grammar(self._ask, job)

    def _send(self, message):
        self._process.stdin.write(json.dumps(message).encode() + b"\n")
        self._process.stdin.flush()

    def _ask(self, job):
        self._send(job)
        answer = self._process.stdout.readline()
        assert answer, f"the driver ended with status {self._process.wait()}"
        return json.loads(answer)
