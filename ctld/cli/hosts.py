"""`ctld token`, `ctld hosts` and `ctld revoke`: the controller's side of joining."""

import json
import os
from typing import Annotated

import typer

from clients import connection
from clients.running import Failure, escape
from ctld.cli.common import Json, reporting_failures
from ctld.cli.stored import reading_option
from protocol import hostlist
lazy from ctld.agent.remote import tokens
lazy from protocol.values import format_instant, parse_duration_s

Hosts = Annotated[str, typer.Argument(metavar="HOSTS", help="A name, or a list such as n[1-64].")]


def token(
    hosts: Hosts,
    login: Annotated[bool, typer.Option("--login", help="For a host that runs no jobs.")] = False,
    admin: Annotated[
        bool, typer.Option("--admin", help="For a login host from which administrators may act.")
    ] = False,
    lifetime: Annotated[
        str, typer.Option(metavar="TIME", help="How long it lasts, as for sbatch --time.")
    ] = "15",
    as_json: Json = False,
) -> None:
    """Print the command by which a host joins the cluster. Its token works once."""
    with reporting_failures():
        with reading_option("--lifetime"):
            lifetime_s = parse_duration_s(lifetime) or 0
        secrets = {name: os.urandom(tokens.SECRET_BYTES) for name in _names(hosts)}
        reply = connection.call(
            "invite_hosts",
            invitations=[(name, tokens.digest(secret)) for name, secret in secrets.items()],
            role="admin" if admin else "login" if login else "node",
            lifetime_s=lifetime_s,
        )
    issued = {
        name: str(tokens.Token(name, reply["controllers"], reply["authority"], secret))
        for name, secret in secrets.items()
    }
    if as_json:
        return print(json.dumps(issued))
    return print("\n".join(f"# On {n}:\nctld agent --join {text}" for n, text in issued.items()))


def hosts(as_json: Json = False) -> None:
    """List the hosts that have joined, and those whose tokens are waiting."""
    with reporting_failures():
        listed = connection.call("hosts")
    if as_json:
        return print(json.dumps(listed))
    rows = [("HOST", "ROLE", "STANDING")]
    for host in listed:
        key = "joined_at" if "joined_at" in host else "invited_until"
        standing = f"{key.replace('_', ' ')} {format_instant(host[key])}"
        rows.append((escape(host["name"]), host["role"], standing))
    width = max(len(name) for name, _, _ in rows)
    return print(
        "\n".join(f"{name:{width}}  {role:5}  {standing}" for name, role, standing in rows)
    )


def revoke(hosts: Hosts) -> None:
    """Void these hosts' certificates and tokens, and cut their connections."""
    with reporting_failures():
        names = _names(hosts)
        connection.call("revoke_hosts", hosts=names)
    print(f"Revoked {hostlist.fold(names)}")


def _names(hosts: str) -> list[str]:
    try:
        return list(dict.fromkeys(hostlist.expand(hosts)))
    except ValueError as error:
        raise Failure(str(error)) from None


def register(app: typer.Typer) -> None:
    for command in token, hosts, revoke:
        app.command()(command)
