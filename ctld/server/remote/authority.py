"""The cluster's certificate authority."""

import ssl
from datetime import UTC, datetime

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from ctld.agent.remote import certificates
from ctld.agent.remote.identity import BACKDATED_S

_AUTHORITY_LIFETIME_S = 50 * 365 * 86400
_SIGNS_CERTIFICATES = x509.KeyUsage(
    digital_signature=False,
    content_commitment=False,
    key_encipherment=False,
    data_encipherment=False,
    key_agreement=False,
    key_cert_sign=True,
    crl_sign=False,
    encipher_only=False,
    decipher_only=False,
)


def found(now: float) -> tuple[bytes, bytes]:
    """The certificate and the key of a new authority, as PEM."""
    key, name = certificates.new_key(), _named("ctld cluster authority")
    certificate = (
        _draft(name, key.public_key(), now, _AUTHORITY_LIFETIME_S)
        .issuer_name(name)
        .add_extension(x509.BasicConstraints(ca=True, path_length=0), critical=True)
        .add_extension(_SIGNS_CERTIFICATES, critical=True)
        .sign(key, hashes.SHA256())
    )
    return certificates.certificate_pem(certificate), certificates.key_pem(key)


class Authority:
    def __init__(self, certificate: bytes, key: bytes) -> None:
        self.certificate = certificate
        self._name = x509.load_pem_x509_certificate(certificate).subject
        loaded = serialization.load_pem_private_key(key, password=None)
        assert isinstance(loaded, certificates.Key)
        self._key = loaded

    def certify(
        self,
        holder: certificates.Holder,
        key: certificates.PublicKey,
        now: float,
        lifetime_s: float,
    ) -> bytes:
        """It is good only for dialling, so no host can pose as a controller."""
        draft = _draft(holder.subject(), key, now, lifetime_s)
        return self._sign(draft, ExtendedKeyUsageOID.CLIENT_AUTH)

    def server_context(self, now: float) -> ssl.SSLContext:
        """The controller's own key is new each time, and lives only in memory."""
        key, name = certificates.new_key(), certificates.CONTROLLER_NAME
        draft = _draft(_named(name), key.public_key(), now, _AUTHORITY_LIFETIME_S)
        draft = draft.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), False)
        own = certificates.key_pem(key) + self._sign(draft, ExtendedKeyUsageOID.SERVER_AUTH)
        return certificates.server_context(self.certificate, own)

    def _sign(self, draft: x509.CertificateBuilder, use: x509.ObjectIdentifier) -> bytes:
        issuer = x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key())
        return certificates.certificate_pem(
            draft.issuer_name(self._name)
            .add_extension(issuer, critical=False)
            .add_extension(x509.BasicConstraints(ca=False, path_length=None), critical=True)
            .add_extension(x509.ExtendedKeyUsage([use]), critical=True)
            .sign(self._key, hashes.SHA256())
        )


def _named(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _draft(
    subject: x509.Name, key: certificates.PublicKey, now: float, lifetime_s: float
) -> x509.CertificateBuilder:
    return (
        x509.CertificateBuilder()
        .subject_name(subject)
        .public_key(key)
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime.fromtimestamp(now - BACKDATED_S, UTC))
        .not_valid_after(datetime.fromtimestamp(now + lifetime_s, UTC))
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key), critical=False)
    )
