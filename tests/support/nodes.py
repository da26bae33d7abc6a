"""Hosts for the nodes of one server: this one's loopback, or two network namespaces."""

import ctypes
import os
import shutil
import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import pytest

SECRET = "what the nodes of one test share"
CLONE_NEWNET = 0x40000000
OWN_NAMESPACE = "/proc/thread-self/ns/net"
libc = ctypes.CDLL(None)


def two_free_ports():
    """The first of two in a row. They lie below those that the kernel hands out by itself."""
    for port in range(20000 + os.getpid() % 500 * 20, 32000, 2):
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            socket.create_server(("127.0.0.1", port + 1)).close()
            return port
    raise RuntimeError("no two ports in a row are free")


def node_flags(rank, address, tp_size=2, nnodes=2):
    flags = ["--nnodes", nnodes, "--node-rank", rank, "--dist-init-addr", address]
    return [*flags, "--tp-size", tp_size]


@contextmanager
def inside(namespace):
    """Moves this thread, and so the processes and threads that it starts."""
    with open(OWN_NAMESPACE) as before:
        assert libc.setns(namespace.fileno(), CLONE_NEWNET) == 0
        try:
            yield
        finally:
            assert libc.setns(before.fileno(), CLONE_NEWNET) == 0


def ip(command):
    subprocess.run(["ip", *command.split()], check=True)


@contextmanager
def two_hosts():
    """Puts this thread on a host 10.9.0.1, and yields another, 10.9.0.2, for `inside`. Nothing but
    a veth pair joins them, whose ends are both named `cable`."""
    if not shutil.which("ip"):
        pytest.skip("iproute2 is not installed")
    with ExitStack() as stack:
        home, hosts = stack.enter_context(open(OWN_NAMESPACE)), []
        for _ in range(2):
            if libc.unshare(CLONE_NEWNET) != 0:
                pytest.skip("no right to make network namespaces")
            stack.callback(libc.setns, home.fileno(), CLONE_NEWNET)
            hosts.insert(0, stack.enter_context(open(OWN_NAMESPACE)))
        far = f"/proc/{os.getpid()}/fd/{hosts[1].fileno()}"
        try:
            ip(f"link add cable type veth peer name cable netns {far}")
        except subprocess.CalledProcessError:
            pytest.skip("this kernel makes no veth pair")
        for number, host in enumerate(hosts, 1):
            with inside(host):
                ip(f"address add 10.9.0.{number}/24 dev cable")
                ip("link set cable up")
                ip("link set lo up")
        yield hosts[1]
