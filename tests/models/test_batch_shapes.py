"""Long sequences and wide batches take other kernels and graphs than short and narrow ones."""

import pytest
from oracle import Oracle
from random_checkpoint import write_random_checkpoint
from replies import ask, ask_together, completion, random_ids, serve
from variants import VARIANTS, published_config

pytestmark = pytest.mark.xdist_group("batch-shapes")


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    config = published_config(VARIANTS["qwen3-wide-heads"])
    return Oracle(write_random_checkpoint(config, tmp_path_factory.mktemp("checkpoint")))


@pytest.fixture(scope="module")
def server(oracle, device):
    with serve(oracle.folder, device, "--max-running-requests", 128) as server:
        yield server


def test_the_server_runs_on_the_device_that_was_asked_for(server, device):
    name = str(server.request("/health")[1]["device"])
    assert ("cpu" in name.lower()) == (device == "cpu"), name


def test_a_long_prompt_and_the_reply_to_it_agree(server, oracle, report):
    reply = ask(server, completion(random_ids(2500, seed=0), 60))
    report(oracle.assert_parity([reply]))


@pytest.mark.parametrize("streams", [2, 13, 70])
def test_a_batch_that_shrinks_as_its_requests_end_agrees(server, oracle, report, streams):
    bodies = [completion(random_ids(1 + i % 40, seed=i), 30 + i // 3) for i in range(streams)]
    report(oracle.assert_parity(ask_together(server, bodies)))
