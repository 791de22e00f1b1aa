"""The manager's side of mutual TLS with one instance."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from vastfleet.config.identity import FleetIdentity
from vastfleet.control.provisioning.certificates import derive_credentials


def create_tls_context(identity: FleetIdentity, launch_id: str) -> ssl.SSLContext:
    """The context trusts the certificate of `launch_id` and no other."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.minimum_version, context.check_hostname = ssl.TLSVersion.TLSv1_3, False
    context.load_verify_locations(cadata=derive_credentials(identity, launch_id, "instance").certificate.decode())
    manager = derive_credentials(identity, launch_id, "manager")
    with _open_as_path(manager.certificate) as certificate_path, _open_as_path(manager.key) as key_path:
        context.load_cert_chain(certificate_path, key_path)
    return context


@contextmanager
def _open_as_path(data: bytes) -> Iterator[str]:
    """`ssl` loads a key only from a path. A pipe keeps it off the disk, which may also be full."""
    read_fd, write_fd = os.pipe()
    with os.fdopen(read_fd, "rb"):
        with os.fdopen(write_fd, "wb") as writer:
            writer.write(data)
        yield f"/dev/fd/{read_fd}"
