"""The thread that computes experts beside the device: when it stalls, and when it has no work."""

import ctypes
import os
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import pytest
from offloading import counted, expert_stats, moe_oracle, serve_experts
from replies import ask, completion, random_ids, rank_pid

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4206, 0x4207
WAIT_FOR_THREADS_TOO = 0x40000000
STALL_SECONDS = 2.5
ON_THE_CPU = ["--moe-strategy", "cpu", "--moe-cache-size", 8]


@pytest.fixture(scope="module")
def oracle(tmp_path_factory):
    """A hybrid, since a discarded step also spoils recurrent states."""
    return moe_oracle("nvfp4", tmp_path_factory.mktemp("checkpoint"))


def experts_thread(server):
    """Its helpers start before it has its name."""
    tasks = Path(f"/proc/{rank_pid(server)}/task").iterdir()
    [thread] = (task for task in tasks if (task / "comm").read_text() == "sluice-experts\n")
    return thread


def cpu_seconds(folder):
    user, system = (folder / "stat").read_text().rsplit(")", 1)[1].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def wait_for(condition, server):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline, server.log
        time.sleep(0.002)


@contextmanager
def stopped(thread):
    """A signal would stop the whole process."""
    libc = ctypes.CDLL(None, use_errno=True)
    libc.ptrace.argtypes = [ctypes.c_long] * 4
    tid = int(thread.name)
    if libc.ptrace(PTRACE_SEIZE, tid, 0, 0) != 0:
        pytest.skip(f"ptrace is not allowed here: {os.strerror(ctypes.get_errno())}")
    try:
        assert libc.ptrace(PTRACE_INTERRUPT, tid, 0, 0) == 0
        os.waitpid(tid, WAIT_FOR_THREADS_TOO)
        yield
    finally:
        libc.ptrace(PTRACE_DETACH, tid, 0, 0)


@pytest.mark.parametrize("pinned", [True, False], ids=["pinned", "unpinned"])
def test_a_reply_survives_a_stalled_thread(oracle, pinned, device, report):
    """Pinned experts are fetched meanwhile. For the others the reply waits, and so many steps are
    spoilt that keeping them would show, as the one step of the first case may not."""
    flags = ON_THE_CPU + ([] if pinned else ["--pinned-memory", 0])
    with ThreadPoolExecutor() as executor, serve_experts(oracle, device, *flags) as server:
        rank, thread = rank_pid(server), experts_thread(server)
        before, busy = expert_stats(server), cpu_seconds(thread)
        pending = executor.submit(ask, server, completion(random_ids(40, seed=0), 500))
        wait_for(lambda: cpu_seconds(thread) > busy + 0.025, server)
        with stopped(thread):
            time.sleep(STALL_SECONDS)
            if pinned:
                pending.result(timeout=60)
            wait_for(
                lambda: expert_stats(server)["discarded_steps"] > before["discarded_steps"], server
            )
            assert pending.done() == pinned
        reply = pending.result(timeout=60)
        [follow_up], counts = counted(server, [completion([*reply.all_ids, 1, 2], 30)])
        assert counts["computed_on_cpu"] > 0, "the thread is not used again"
        assert rank_pid(server) == rank
        discarded = expert_stats(server)["discarded_steps"]
    assert "did not return its experts in time" in server.log
    assert follow_up.cached_tokens > 500
    report(f"{discarded} steps discarded; {oracle.assert_parity([reply, follow_up])}")


def test_an_idle_server_uses_no_cpu(oracle, device):
    with serve_experts(oracle, device, *ON_THE_CPU) as server:
        _, counts = counted(server, [completion(random_ids(5, seed=0), 50)])
        assert counts["computed_on_cpu"] > 0
        rank = Path(f"/proc/{rank_pid(server)}")
        time.sleep(0.3)
        before = cpu_seconds(rank)
        time.sleep(1.5)
        assert cpu_seconds(rank) - before < 0.05
