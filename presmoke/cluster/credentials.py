"""TLS credentials that are made for one run, and held by its processes alone."""

from datetime import datetime, timedelta, timezone

from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from presmoke.cluster.target import Tls

# Dask's own `Security.temporary` is valid from this second, so a host whose clock is behind
# would refuse it.
VALID_EACH_WAY = timedelta(days=365)


def throw_away_credentials() -> Tls:
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(timezone.utc)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "presmoke")])
    builder = x509.CertificateBuilder(
        issuer_name=name,
        subject_name=name,
        public_key=key.public_key(),
        serial_number=x509.random_serial_number(),
        not_valid_before=now - VALID_EACH_WAY,
        not_valid_after=now + VALID_EACH_WAY,
    )
    certificate = builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM).decode()
    secret = key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode()
    return Tls(certificate, certificate, secret)
