"""Ranks in two network namespaces agree with transformers, also when a host fails in mid-reply."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest
from checkpoints import make_oracle
from frontier import frontier_oracle
from lifecycle import wait_for
from nodes import SECRET, inside, ip, node_flags, two_hosts
from oracle import Oracle
from process_tree import children, ranks
from random_checkpoint import write_random_checkpoint
from replies import ask, ask_together, completion, random_ids, serve
from variants import VARIANTS, published_config

pytestmark = pytest.mark.xdist_group("two_hosts")


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    config = published_config(VARIANTS["qwen3-moe"])
    return Oracle(write_random_checkpoint(config, tmp_path_factory.mktemp("checkpoint")))


@pytest.fixture
def cluster(oracle, monkeypatch):
    monkeypatch.setenv("SLUICE_DIST_SECRET", SECRET)

    @contextmanager
    def cluster(tp_size, *flags, folder=oracle.folder):
        def start(rank):
            place = node_flags(rank, "10.9.0.1:29500", tp_size)
            return serve(folder, "cpu", "--cpu-threads", 1, *place, *flags)

        with two_hosts() as far, ExitStack() as stack:
            with inside(far):
                follower = start(1)
            stack.callback(follower.stop)
            yield stack.enter_context(start(0)), follower

    return cluster


@pytest.mark.parametrize("tp_size", [2, 4])
@pytest.mark.parametrize("flags", [[], ["--enable-expert-parallel"]], ids=["tensor", "expert"])
def test_they_agree_with_transformers(cluster, oracle, tp_size, flags):
    with cluster(tp_size, *flags) as (leader, follower):
        assert children(follower) == ranks(leader)[tp_size // 2 :]
        bodies = [completion(random_ids(size, seed=size), 12, echo=True) for size in (9, 70, 150)]
        oracle.assert_parity(ask_together(leader, bodies))


@pytest.mark.parametrize(
    ("name", "tp_size", "flags"),
    [
        ("llama3-untied", 2, ["--pp-size", 2]),
        ("qwen3.5-moe", 1, ["--pp-size", 4]),
        ("gemma4-moe", 1, ["--pp-size", 2, "--tensor-split", "2,1"]),
        ("glm-nvidia", 2, ["--pp-size", 3]),  # The second stage has a rank on each host.
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_stages_agree_over_ten_cached_turns(cluster, name, tp_size, flags, tmp_path):
    oracle = (frontier_oracle if name == "glm-nvidia" else make_oracle)(name, tmp_path)
    history, replies = [], []
    with cluster(tp_size, *flags, folder=oracle.folder) as (leader, _):
        for turn in range(10):
            replies.append(ask(leader, completion(history + random_ids(21, seed=turn), 5)))
            assert replies[-1].cached_tokens >= len(history) - 16
            history = replies[-1].all_ids
    oracle.assert_parity(replies)


def test_a_reply_outlasts_a_killed_remote_rank_and_a_cut_cable(cluster, oracle):
    with cluster(2, "--hang-timeout", 4) as (leader, follower), ThreadPoolExecutor() as pool:

        def wait_for_progress(restarts):
            remote = ranks(leader, restarts)[1]
            wait_for(lambda: leader.request("/health")[1]["load"]["blocks_in_use"] >= 3)
            return remote

        reply = pool.submit(ask, leader, completion(random_ids(10, seed=1), 1500))
        wait_for_progress(restarts=0).kill()
        remote = wait_for_progress(restarts=1)
        ip("link set cable down")
        wait_for(lambda: "node 1 was silent" in leader.log and not remote.is_running())
        assert not reply.done()
        ip("link set cable up")
        assert len(reply.result().token_ids) == 1500
        assert "Node 0 was silent" in follower.log
    oracle.assert_parity([reply.result()])
