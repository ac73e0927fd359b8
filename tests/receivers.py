"""Servers on loopback that receive alerts, and a look into the queue."""

import asyncio
import json
import ssl
import threading
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.util import find_spec
from ipaddress import ip_address

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from sqlalchemy import text

from tests.databases import free_port, missing


def queued(home):
    query = text("SELECT body FROM alerts WHERE delivery IS NULL ORDER BY raised_at")
    with home.ledger.connected() as connection:
        return [json.loads(body) for body in connection.scalars(query)]


class _Receiving(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, self.headers, body))
        self.server.meanwhile()
        self.send_response(self.server.statuses.get(self.path, 204))
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    do_GET = do_POST

    def log_message(self, *arguments):
        pass


class Webhook(ThreadingHTTPServer):
    """Answers 204, or the status that `statuses` has for the path. `meanwhile` runs before the answer."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Receiving)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.requests, self.statuses, self.meanwhile = [], {}, lambda: None

    def received(self, path="/"):
        return [json.loads(body) for at, _, body in self.requests if at == path]


@pytest.fixture
def webhook(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Webhook() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def certified(folder):
    """A server's TLS context, and the file of its self-signed certificate for 127.0.0.1."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name.from_rfc4514_string("CN=test")
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(1), now + timedelta(1))
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.IPAddress(ip_address("127.0.0.1"))]), False)
    pem, path = serialization.Encoding.PEM, folder / "server.pem"
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    path.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem) + private)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(path)
    return context, path


class Mailbox:
    def __init__(self):
        self.port, self.mail, self.logins = free_port(), [], []
        self.scan_seconds, self.farewell = 0, "221 Bye"

    async def handle_DATA(self, server, session, envelope):
        self.mail.append((envelope.rcpt_tos, message_from_bytes(envelope.content, policy=policy.default)))
        await asyncio.sleep(self.scan_seconds)
        return "250 OK"

    async def handle_QUIT(self, server, session, envelope):
        return self.farewell


@contextmanager
def mail_server(**options):
    """It accepts the password "right"."""
    if find_spec("aiosmtpd") is None:
        missing("aiosmtpd is not installed")
    from aiosmtpd.controller import Controller
    from aiosmtpd.smtp import AuthResult

    mailbox = Mailbox()

    def log_in(server, session, envelope, mechanism, given):
        mailbox.logins.append(given.login)
        return AuthResult(success=given.password == b"right", handled=False)

    controller = Controller(mailbox, "127.0.0.1", mailbox.port, authenticator=log_in, **options)
    controller.start()
    try:
        yield mailbox
    finally:
        controller.stop()
