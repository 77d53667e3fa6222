"""A throwaway certificate authority."""

import datetime
import ipaddress
import ssl
from pathlib import Path
from typing import NamedTuple

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID


class Pair(NamedTuple):
    cert: Path
    key: Path


class Authority:
    """Writes its certificate to `cert`, and those that it issues beside it."""

    def __init__(self, folder):
        self.folder = Path(folder)
        self.folder.mkdir(parents=True, exist_ok=True)
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _subject("test authority")
        self.cert = self._sign("ca", self._name, self._key, [x509.BasicConstraints(True, None)]).cert

    def issue(self, name, hosts=("127.0.0.1", "localhost"), group=None):
        """Returns a certificate that is good for a server at `hosts` and for a client called `name`."""
        extensions = [
            x509.SubjectAlternativeName([_host(host) for host in hosts]),
            x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH, ExtendedKeyUsageOID.CLIENT_AUTH]),
        ]
        return self._sign(name, _subject(name, group), ec.generate_private_key(ec.SECP256R1()), extensions)

    def context(self, client=None):
        """Returns a TLS context that trusts this authority and presents the pair `client`."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(self.cert)
        if client:
            context.load_cert_chain(*client)
        return context

    def _sign(self, stem, subject, key, extensions):
        now, day = datetime.datetime.now(datetime.timezone.utc), datetime.timedelta(days=1)
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), x509.random_serial_number(), now - day, now + 30 * day
        )
        for extension in extensions:
            builder = builder.add_extension(extension, critical=False)
        pair = Pair(self.folder / f"{stem}.crt", self.folder / f"{stem}.key")
        pem = serialization.Encoding.PEM
        pair.cert.write_bytes(builder.sign(self._key, hashes.SHA256()).public_bytes(pem))
        pair.key.write_bytes(
            key.private_bytes(
                pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
            )
        )
        return pair


def _subject(name, group=None):
    parts = {NameOID.COMMON_NAME: name, NameOID.ORGANIZATION_NAME: group}
    return x509.Name([x509.NameAttribute(oid, value) for oid, value in parts.items() if value])


def _host(host):
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)
