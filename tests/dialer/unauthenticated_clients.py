"""Clients of a worker's port that are not its manager."""

import socket
import ssl
from contextlib import suppress

from vastfleet.control.provisioning.certificates import derive_credentials


def create_untrusted_contexts(identity, launch_id, directory):
    """Return contexts with no certificate, the instance's own, and the manager's for another instance."""
    contexts = []
    for owner in (None, (launch_id, "instance"), ("another-launch", "manager")):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        if owner:
            credentials = derive_credentials(identity, *owner)
            (path := directory / "client.pem").write_bytes(credentials.key + credentials.certificate)
            context.load_cert_chain(path)
        contexts.append(context)
    return contexts


def read_unauthenticated(endpoint, context):
    """Return the bytes that arrive before the worker closes the connection. Raise an error if it stays open."""
    with socket.create_connection(endpoint, timeout=30) as connection, suppress(ssl.SSLError, ConnectionError):
        if context is None:
            connection.sendall(b"GET / HTTP/1.1\r\n\r\n")
            return connection.recv(1000)
        with context.wrap_socket(connection) as secured:
            return secured.recv(1000)
    return b""
