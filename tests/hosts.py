"""Hosts that join a test's cluster with `ctld agent`, and direct talk with its TLS port."""

import json
import socket

import trio

from ctld.agent import link, messages
from ctld.agent.remote import certificates, dialling, greetings
from ctld.agent.remote.identity import Keyring
from protocol import framing
from tests.harness import PATIENCE_S, Cluster


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def token_for(cluster, name, options=""):
    return json.loads(cluster.run(f"ctld token --json {options} {name}"))[name]


class Host(Cluster):
    """Commands that are run through it reach the cluster by this host's agent."""

    def __init__(self, name, work):
        super().__init__()
        self.name, self.work = name, work

    def agent(self, options):
        return f"ctld agent --state-dir {self.state_dir} {options}"

    def join(self, token, then="--background"):
        self.run(self.agent(f"--join {token} {then}"))
        return self

    def restart(self):
        self.run(self.agent("--background"))

    @property
    def identity(self):
        return Keyring(self.state_dir).load()[0]

    @property
    def controllers(self):
        return Keyring(self.state_dir).load()[1]

    def greet(self, greeting, *, with_certificate=True):
        """The controller's answer. Raises ConnectionError."""
        identity = self.identity
        bare = certificates.client_context(identity.authority)
        context = identity.context if with_certificate else bare
        return trio.run(dialling.ask_leader, self.controllers, context, greeting)

    def claim_nodes(self, *nodes):
        """The first order that this host's certificate gets for offering to serve these nodes."""

        async def say_hello():
            context, serve = self.identity.context, greetings.Serve()
            answered = await dialling.greet_leader(self.controllers, context, serve)
            async with link.to_controller(answered.stream) as line:
                line.post(messages.Hello(messages.VERSION, nodes, "x", messages.Hardware(), ()))
                await line.flush()
                return (await line.receive())[0]

        return trio.run(say_hello)

    def request_as(self, uid, gid, op, **fields):
        """The reply to a request for which this host's certificate vouches."""

        async def request():
            with trio.fail_after(PATIENCE_S):
                stream = await dialling.open_tls(self.controllers[0], self.identity.context)
                async with stream:
                    await greetings.send(stream, greetings.Vouch(uid, gid))
                    await stream.send_all(framing.pack_frame({"op": op, **fields}))
                    return framing.unpack_body(await greetings.receive(stream))

        return trio.run(request)
