"""Workers that stop answering without dying."""

import ctypes
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from lifecycle import wait_for
from process_tree import ROLES, children, complete, is_alive, pids

TIMEOUT = 2
PTRACE_SEIZE, PTRACE_INTERRUPT = 0x4206, 0x4207


def test_stopped_workers_are_replaced(start):
    server = start("--hang-timeout", TIMEOUT)
    server.wait_until_healthy()
    text, workers = complete(server, "Once"), children(server)
    for worker in workers:
        worker.suspend()
    wait_for(lambda: not any(is_alive(worker) for worker in workers))
    server.wait_until_healthy()
    assert complete(server, "Once") == text
    assert server.log.count(f"it hung, with no heartbeat for {TIMEOUT} s") == len(ROLES)


def test_a_rank_whose_loop_is_stuck_is_replaced_though_its_heart_beats(start):
    server = start("--hang-timeout", TIMEOUT, "--max-prefill-length", 16)
    rank, ptrace = pids(server)["scheduler"], ctypes.CDLL(None).ptrace
    if ptrace(PTRACE_SEIZE, rank, None, None) != 0:
        pytest.skip("no right to hold one thread of another process")
    with ThreadPoolExecutor() as pool:
        reply = pool.submit(complete, server, "a" * 3000, 1000)
        wait_for(lambda: server.request("/health")[1]["load"]["running"])
        ptrace(PTRACE_INTERRUPT, rank, None, None)  # The main thread alone.
        # A tracer must see the death before the parent can.
        wait_for(lambda: os.waitpid(rank, os.WNOHANG)[1] == signal.SIGKILL)
        reply.result()
    assert "into one piece of work; if that is only slow, raise --hang-timeout" in server.log


def test_neither_idleness_nor_a_suspended_machine_is_a_hang(start):
    server = start("--hang-timeout", TIMEOUT)
    before = pids(server)
    complete(server)
    processes = [psutil.Process(server.process.pid), *children(server)]
    for process in processes:
        process.suspend()
    time.sleep(TIMEOUT * 1.5)
    for process in processes:
        process.resume()
    time.sleep(TIMEOUT * 1.5)
    assert pids(server) == before


def test_a_slow_load_is_no_hang(start, model_copy):
    (model_copy / "config.json").unlink()
    os.mkfifo(model_copy / "config.json")
    server = start("--hang-timeout", TIMEOUT, model=model_copy)
    wait_for(lambda: len(children(server)) == len(ROLES))
    time.sleep(TIMEOUT * 2)
    assert server.request("/health")[0] == 503
    assert "hung" not in server.log
