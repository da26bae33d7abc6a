"""Requests that between them take a model through each of the kernels' paths."""

from replies import Reply, ask, ask_together, completion, random_ids
from server import Server


def every_step_size(server: Server) -> dict[str, list[Reply]]:
    """The kernels change at 16 and at 256 tokens in a step."""
    crowd = [completion(random_ids(1 + i % 9, seed=100 + i), 24 + i, seed=i) for i in range(20)]
    return {
        "decode": [ask(server, completion(random_ids(5, seed=1), 100))],
        "scored prompt": [ask(server, completion(random_ids(200, seed=2), 1, echo=True))],
        "long prompt": [ask(server, completion(random_ids(601, seed=3), 100))],
        "batch": ask_together(server, crowd)[::5],
    }
