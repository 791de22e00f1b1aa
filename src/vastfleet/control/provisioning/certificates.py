"""The TLS credentials of the connections to one instance.

They derive from the fleet's secret and the launch id, so a restarted manager, another replica and a manager that has
lost its database all compute the same bytes. Each peer pins the other's certificate, so the derivation must not change.
"""

import hmac
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Literal

lazy from cryptography import x509
lazy from cryptography.hazmat.primitives import serialization
lazy from cryptography.hazmat.primitives.asymmetric import ed25519

from vastfleet.config.identity import FleetIdentity

# A host's clock may be wrong by any amount.
_VALID_FROM = datetime(1960, 1, 1, tzinfo=UTC)
_VALID_UNTIL = datetime(9999, 12, 31, tzinfo=UTC)


@dataclass(frozen=True, slots=True)
class Credentials:
    """A self-signed certificate and its private key, in PEM."""

    certificate: bytes
    key: bytes = field(repr=False)


def derive_credentials(identity: FleetIdentity, launch_id: str, role: Literal["manager", "instance"]) -> Credentials:
    """Ed25519 signatures are deterministic. The HMAC key differs from that of the tokens, so no token is a seed."""
    seed = hmac.digest(f"tls:{role}:{identity.secret}".encode(), launch_id.encode(), "sha256")
    key = ed25519.Ed25519PrivateKey.from_private_bytes(seed)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, role)])
    certificate = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=1,
        not_valid_before=_VALID_FROM,
        not_valid_after=_VALID_UNTIL,
    ).sign(key, algorithm=None)
    pem = serialization.Encoding.PEM
    key_pem = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    return Credentials(certificate.public_bytes(pem), key_pem)
