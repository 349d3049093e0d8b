"""What a host keeps in its state folder from joining: its key, certificate and controllers."""

import time
from collections.abc import Sequence
from pathlib import Path

from cryptography import x509

from ctld.agent import files
from ctld.agent.launcher.handover import replace_durably
from ctld.agent.remote import certificates
from protocol.addresses import Address, parse_address

BACKDATED_S = 86400
"""A certificate is valid from this long before it is issued, for clocks that are behind."""


class Identity:
    """A key, its certificate and the authority's, in one PEM text. Raises ValueError or OSError."""

    def __init__(self, pem: bytes) -> None:
        own, authority = x509.load_pem_x509_certificates(pem)
        self.pem = pem
        self.holder = certificates.holder_of(own)
        self.authority = certificates.certificate_pem(authority)
        self.context = certificates.client_context(self.authority, pem)
        self.expires_at = own.not_valid_after_utc.timestamp()
        issued_at = own.not_valid_before_utc.timestamp() + BACKDATED_S
        self.renew_at = (issued_at + self.expires_at) / 2

    @classmethod
    def of(cls, key: certificates.Key, certificate: bytes, authority: bytes) -> Identity:
        return cls(certificates.key_pem(key) + certificate + authority)

    @property
    def has_expired(self) -> bool:
        return time.time() > self.expires_at


class Keyring:
    def __init__(self, state_dir: Path) -> None:
        self._identity = state_dir / files.IDENTITY
        self._controllers = state_dir / files.CONTROLLERS

    def load(self) -> tuple[Identity, list[Address]]:
        """Raises ValueError, in words for the administrator."""
        if not self._identity.exists():
            raise ValueError(
                f"this host has not joined a cluster ({self._identity} is missing):"
                " run 'ctld token' on the controller, and the command that it prints here"
            )
        pem = self._identity.read_bytes()
        try:
            identity = Identity(pem)
        except ValueError, KeyError, OSError:
            raise ValueError(f"{self._identity} is damaged: join again") from None
        try:
            words = self._controllers.read_text("utf-8-sig").replace(",", " ").split()
            return identity, [parse_address(word) for word in words or [""]]
        except ValueError as error:
            raise ValueError(f"{self._controllers}: {error}") from None

    def keep_identity(self, identity: Identity) -> None:
        replace_durably(str(self._identity), identity.pem)

    def keep_controllers(self, controllers: Sequence[Address]) -> None:
        replace_durably(str(self._controllers), "".join(f"{c}\n" for c in controllers).encode())
