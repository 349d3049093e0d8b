"""Network namespaces on a switch that is in one too, so the machine's own network is untouched."""

import contextlib
import ctypes
import os
import subprocess

SUBNET = "192.0.2.0/24"  # Reserved for examples.
_CLONE_NEWNET = 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)


class Network:
    def __init__(self):
        self.addresses = {}
        self._namespaces = []
        self._add_namespace("switch")
        self._ip("switch", "link add bridge0 up type bridge")

    def add(self, host):
        address = self.addresses[host] = f"192.0.2.{len(self.addresses) + 1}"
        self._add_namespace(host)
        self._ip("switch", f"link add to-{host} up type veth peer eth0 netns {self._name(host)}")
        self._ip(host, f"address add {address}/24 dev eth0")
        self._ip(host, "link set eth0 up")
        self._ip(host, "link set lo up")
        self.heal(host)

    def cut(self, host):
        """Its packets vanish, and neither side is told."""
        self._ip("switch", f"link set to-{host} nomaster")

    def heal(self, host):
        self._ip("switch", f"link set to-{host} master bridge0")

    @contextlib.contextmanager
    def inside(self, host):
        """Meanwhile this thread's new sockets and children are that host's."""
        with (
            open("/proc/thread-self/ns/net") as home,
            open(f"/run/netns/{self._name(host)}") as away,
        ):
            _enter(away)
            try:
                yield
            finally:
                _enter(home)

    def close(self):
        for name in self._namespaces:
            subprocess.run(["ip", "netns", "delete", name], check=True)

    def _name(self, host):
        return f"ctld-test-{os.getpid()}-{host}"

    def _add_namespace(self, host):
        subprocess.run(["ip", "netns", "add", self._name(host)], check=True)
        self._namespaces.append(self._name(host))

    def _ip(self, host, command):
        subprocess.run(["ip", "-n", self._name(host), *command.split()], check=True)


def _enter(namespace):
    if _libc.setns(namespace.fileno(), _CLONE_NEWNET):
        raise OSError(ctypes.get_errno(), "setns failed")
