"""What a certificate says of its holder, and the TLS settings of both sides."""

import contextlib
import os
import ssl
from collections.abc import Iterator
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import NameOID

CONTROLLER_NAME = "controller.ctld"
"""Every controller's name in TLS, so that none is tied to an address."""
NODE_ROLE = "node"

Key = ec.EllipticCurvePrivateKey
PublicKey = ec.EllipticCurvePublicKey
_SUBJECT = (NameOID.COMMON_NAME, NameOID.ORGANIZATIONAL_UNIT_NAME, NameOID.SERIAL_NUMBER)


class Holder(NamedTuple):
    host: str
    role: str
    digest: bytes
    """Of the token by which it joined."""

    def subject(self) -> x509.Name:
        values = self.host, self.role, self.digest.hex()
        return x509.Name(map(x509.NameAttribute, _SUBJECT, values, strict=True))


def holder_of(certificate: x509.Certificate) -> Holder:
    values = {each.oid: str(each.value) for each in certificate.subject}
    host, role, digest = (values[oid] for oid in _SUBJECT)
    return Holder(host, role, bytes.fromhex(digest))


def new_key() -> Key:
    return ec.generate_private_key(ec.SECP256R1())


def public_bytes(key: Key) -> bytes:
    point = serialization.PublicFormat.UncompressedPoint
    return key.public_key().public_bytes(serialization.Encoding.X962, point)


def parse_public_key(data: bytes) -> PublicKey:
    return PublicKey.from_encoded_point(ec.SECP256R1(), data)


def key_pem(key: Key) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def certificate_pem(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(serialization.Encoding.PEM)


def client_context(authority: bytes | None, own: bytes = b"") -> ssl.SSLContext:
    """With no authority it believes any server, which is fit only for fetching the authority."""
    context = _context(ssl.PROTOCOL_TLS_CLIENT, authority, own)
    if authority is None:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def server_context(authority: bytes, own: bytes) -> ssl.SSLContext:
    """A client's certificate must be sound, but one that comes to join has none."""
    context = _context(ssl.PROTOCOL_TLS_SERVER, authority, own)
    context.verify_mode = ssl.CERT_OPTIONAL
    context.num_tickets = 0  # A resumed session would outlive its certificate.
    return context


def _context(protocol: int, authority: bytes | None, own: bytes) -> ssl.SSLContext:
    context = ssl.SSLContext(protocol)
    context.minimum_version = ssl.TLSVersion.TLSv1_3
    context.verify_flags |= ssl.VERIFY_X509_STRICT
    if own:
        with _as_file(own) as certificate, _as_file(own) as key:
            context.load_cert_chain(certificate, key)
    if authority:
        context.load_verify_locations(cadata=authority.decode())
    return context


@contextlib.contextmanager
def _as_file(pem: bytes) -> Iterator[str]:
    """`ssl` takes a key only by a path. This is a pipe's, so the key reaches no disk."""
    reader, writer = os.pipe()
    with open(reader, "rb"):
        with open(writer, "wb", buffering=0) as pipe:
            os.set_blocking(writer, False)  # Only a damaged file is too long, and then it is cut.
            pipe.write(pem)
        yield f"/proc/self/fd/{reader}"
