"""Several ranks, on one host and on two, and what becomes of them when one fails."""

import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from lifecycle import PATIENCE, failure_of, wait_for
from nodes import SECRET, node_flags, two_free_ports
from process_tree import (
    children,
    complete,
    is_alive,
    open_request_and_drain,
    ranks,
    write_other_build,
)

HANG = ("--hang-timeout", 3)


@pytest.fixture
def node(start):
    address = f"localhost:{two_free_ports()}"

    def node(rank, *flags, secret=SECRET, **options):
        env = {"SLUICE_DIST_SECRET": secret}
        return start(*node_flags(rank, address), *flags, env=env, **options)

    return node


def stage(server):
    return server.request("/health")[1].get("progress", {}).get("stage")


def test_the_ranks_of_one_host_restart_together_and_the_killed_one_is_blamed(start):
    server = start("--tp-size", 2)
    before, text = ranks(server), complete(server, "Once")
    assert [rank.cmdline()[2] for rank in before] == ["scheduler", "rank 1"]
    before[1].kill()
    assert not set(ranks(server, restarts=1)) & set(before)
    assert not any(is_alive(rank) for rank in before)
    assert complete(server, "Once") == text
    blame = f"Restarting rank 1 (pid {before[1].pid}) and all other ranks: it was ended by signal 9"
    assert blame in server.log and server.log.count("Restarting") == 1


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_follower_waits_for_node_0_and_stops_with_it(node, stop):
    follower = node(1)
    wait_for(lambda: "Waiting for node 0 at localhost" in follower.log)
    leader = node(0)
    remote = ranks(leader)[1]
    assert children(follower) == [remote]
    complete(leader)
    for process in [*children(leader), remote]:
        assert SECRET not in str([process.cmdline(), process.environ()])

    leader.process.send_signal(stop)
    assert (leader.process.wait(PATIENCE), follower.process.wait(PATIENCE)) == (0, 0)
    assert not is_alive(remote)
    assert SECRET not in leader.log + follower.log
    assert "warning" not in leader.log + follower.log


def test_a_remote_rank_that_dies_or_stops_is_blamed(node):
    leader, _ = node(0, *HANG), node(1)
    ranks(leader)[1].kill()
    ranks(leader, restarts=1)[1].suspend()
    ranks(leader, restarts=2)
    complete(leader)
    first, second = [line for line in leader.log.splitlines() if "Restarting" in line]
    assert "rank 1" in first and "signal 9" in first
    assert "rank 1" in second and "no heartbeat for 3 s" in second


@pytest.mark.parametrize(
    ("stop", "cause"), [(signal.SIGKILL, "was silent for 3 s"), (signal.SIGTERM, "has left")]
)
def test_node_0_waits_for_a_lost_node_and_says_so(node, stop, cause):
    leader = node(0, *HANG)
    wait_for(lambda: stage(leader) == "Waiting for node 1")
    follower = node(1)
    ranks(leader)
    follower.process.send_signal(stop)
    wait_for(lambda: f"all other ranks: node 1 {cause}" in leader.log)
    wait_for(lambda: stage(leader) == "Waiting for node 1")
    node(1)
    ranks(leader, restarts=1)
    complete(leader)


def test_a_follower_that_loses_node_0_ends_its_ranks_and_serves_the_next(node):
    leader, follower = node(0, *HANG), node(1)
    remote = ranks(leader)[1]
    leader.process.kill()
    wait_for(lambda: "Node 0 was silent" in follower.log and not is_alive(remote))
    successor = node(0)
    assert ranks(successor)[1:] == children(follower)
    complete(successor)


def test_a_follower_stays_for_a_drain_when_both_get_sigterm(node):
    leader, follower = node(0), node(1)
    ranks(leader)
    with ThreadPoolExecutor() as pool:
        reply, scheduler = open_request_and_drain(leader, pool)
        follower.process.terminate()
        with pytest.raises(subprocess.TimeoutExpired):
            follower.process.wait(4)
        scheduler.resume()
        reply.result()
    assert (leader.process.wait(PATIENCE), follower.process.wait(PATIENCE)) == (0, 0)


def test_a_node_that_differs_is_refused_by_name_and_node_0_goes_on(node, model_copy, tmp_path):
    leader = node(0)
    _, other = write_other_build(tmp_path / "other")
    config = model_copy / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"rope_theta": 5.0}))
    for flags, options, cause in [
        (["--tp-size", 4], {}, "its --tp-size is 4, but node 0's is 2"),
        (["--tp-size", 1, "--pp-size", 2], {}, "its --pp-size is 2, but node 0's is 1"),
        (["--tp-size", 3, "--nnodes", 3], {}, "its --nnodes is 3, but node 0's is 2"),
        (["--enable-expert-parallel"], {}, "its --enable-expert-parallel is true"),
        ([], {"executable": tmp_path / "other"}, f"its build is {other}"),
        ([], {"model": model_copy}, "its model's config.json or weights differ"),
    ]:
        assert cause in failure_of(node(1, *flags, **options))
        assert f"Refused node 1: {cause}" in leader.log

    stranger = node(1, secret="what only this node knows")
    for server in [leader, stranger]:
        wait_for(lambda server=server: "its shared secret differs" in server.log)
    assert stage(leader) == "Waiting for node 1" and not children(stranger)

    first = node(1)
    ranks(leader)
    node(1)
    assert "another node has joined with --node-rank 1" in failure_of(first)
    ranks(leader, restarts=1)


def test_a_remote_rank_that_cannot_start_ends_both_nodes_with_its_message(node, model_copy):
    follower = node(1, model=model_copy)
    wait_for(lambda: "Waiting for node 0" in follower.log)
    weights = model_copy / "model.safetensors"
    weights.unlink()
    for server in [node(0), follower]:
        assert f"rank 1 cannot start: {weights} is missing" in failure_of(server)


def test_the_secret_is_required_and_may_come_from_a_file(start, node, tmp_path):
    assert "need a shared secret" in failure_of(start(*node_flags(0, "localhost:1")))
    assert "fewer than 16 characters" in failure_of(node(0, secret="short"))
    (tmp_path / "secret").write_text(SECRET + "\r\n")
    leader = node(0, "--dist-secret-file", tmp_path / "secret", secret="overridden by the flag")
    node(1)
    wait_for(lambda: "Node 1 has joined" in leader.log)
