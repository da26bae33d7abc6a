"""Only rank 0 has the masks, and the other ranks go on from its tokens."""

import json

import jsonschema
from checkpoints import make_oracle
from replies import ask_together, completion, random_ids, serve

from .clients import record, schema_format

SCHEMA = record(
    code={"type": "string", "pattern": "^[A-F]{6}$"}, size={"enum": ["small", "large", None]}
)


def test_two_ranks_keep_to_a_schema_beside_a_free_request(tmp_path):
    oracle = make_oracle("llama-biases", tmp_path)
    fields = {"response_format": schema_format(SCHEMA)}
    bodies = [completion(random_ids(9 + i, seed=i), 300, seed=i, **fields) for i in range(3)]
    with serve(oracle.folder, "cpu", "--tp-size", 2) as server:
        replies = ask_together(server, [*bodies, completion(random_ids(30, seed=9), 200)])
    for reply in replies[:-1]:
        assert reply.finish_reason == "stop"
        jsonschema.validate(json.loads(reply.text), SCHEMA)
    oracle.assert_parity(replies)
