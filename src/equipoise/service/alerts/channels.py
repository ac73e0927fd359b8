"""Sending one alert to one recipient, by webhook or by email."""

import hmac
import smtplib
import ssl
from contextlib import closing, suppress
from datetime import UTC, datetime
from email.message import EmailMessage
from email.utils import format_datetime
from http.client import HTTPException
from typing import Any, Self
from urllib.error import HTTPError, URLError
from urllib.request import HTTPRedirectHandler, Request, build_opener

import msgspec

from equipoise.errors import Refused
from equipoise.service.alerts import Alert
from equipoise.service.settings import Recipient, Smtp, checked_url, secret

TIMEOUT_SECONDS = 10
MAIL_ACCEPTANCE_SECONDS = 200
"""A mail server may scan a message before it answers. To give up on it then is to send the message twice."""
SMTP_PORTS = {"starttls": 587, "tls": 465, "none": 25}


class Raised(msgspec.Struct, frozen=True):
    """An alert from the queue. Its `id` stays the same in every attempt, so a receiver can tell a repeat."""

    id: str
    at: datetime
    alert: Alert

    @classmethod
    def from_row(cls, row: Any) -> Self:
        return cls(row.id, datetime.fromtimestamp(row.raised_at, UTC), msgspec.json.decode(row.body, type=Alert))


def send(raised: Raised, recipient: Recipient, smtp: Smtp | None) -> str | None:
    """Send the alert, and return None or else the cause of the failure.

    The cause quotes neither the URL nor the server's answer, which may hold secrets.
    """
    try:
        if recipient.email and smtp:
            _mail(raised, recipient.email, smtp)
        else:
            _post(raised, recipient)
    except Refused as refusal:
        return str(refusal)
    except (OSError, HTTPException, ValueError) as error:
        return _cause(error)
    return None


class _NoRedirects(HTTPRedirectHandler):
    def redirect_request(self, *arguments: object, **named: object) -> None:
        return None


def _post(raised: Raised, recipient: Recipient) -> None:
    body = msgspec.json.encode({"id": raised.id, "raised_at": raised.at, **msgspec.to_builtins(raised.alert)})
    headers = {"Content-Type": "application/json", "User-Agent": "equipoise"}
    if recipient.secret_env:
        digest = hmac.digest(secret(recipient.secret_env).encode(), body, "sha256")
        headers["X-Equipoise-Signature"] = f"sha256={digest.hex()}"
    try:
        url = checked_url(secret(recipient.webhook_env) if recipient.webhook_env else recipient.address)
    except ValueError as error:
        raise Refused(f"{recipient.webhook_env} {error}.") from None
    build_opener(_NoRedirects).open(Request(url, body, headers), timeout=TIMEOUT_SECONDS).close()


def _mail(raised: Raised, address: str, smtp: Smtp) -> None:
    message = _message(raised, address, smtp.sender)
    port = smtp.port or SMTP_PORTS[smtp.security]
    context = ssl.create_default_context(cafile=smtp.ca_file)
    server = (
        smtplib.SMTP_SSL(smtp.host, port, timeout=TIMEOUT_SECONDS, context=context)
        if smtp.security == "tls"
        else smtplib.SMTP(smtp.host, port, timeout=TIMEOUT_SECONDS)
    )
    with closing(server):
        if smtp.security == "starttls":
            server.starttls(context=context)
        if smtp.user and smtp.password_env:
            server.login(smtp.user, secret(smtp.password_env))
        server.ehlo_or_helo_if_needed()
        assert server.sock
        server.sock.settimeout(MAIL_ACCEPTANCE_SECONDS)
        server.send_message(message)
        server.sock.settimeout(TIMEOUT_SECONDS)
        with suppress(OSError):  # the message has been accepted, so a failure to quit does not matter
            server.quit()


def _message(raised: Raised, address: str, sender: str) -> EmailMessage:
    """The email for an alert. Mail logs and lock screens show the subject, so it gives the kind only to operators."""
    alert, message = raised.alert, EmailMessage()
    message["Subject"] = f"Equipoise alert: {alert.kind}" if alert.audience == "operators" else "Equipoise alert"
    message["From"], message["To"] = sender, address
    message["Date"] = format_datetime(raised.at)
    message["Message-ID"] = f"<{raised.id}@{sender.partition('@')[2]}>"
    message["Auto-Submitted"] = "auto-generated"
    facts = {"Trial": alert.trial, "Site": alert.site, "Time": f"{raised.at:%Y-%m-%d %H:%M:%S} UTC"}
    lines = [alert.message, "", *(f"{label}: {value}" for label, value in facts.items() if value)]
    message.set_content("\n".join(lines), cte="quoted-printable")
    return message


def _cause(error: BaseException) -> str:
    match error:
        case HTTPError():
            error.close()
            redirect = " Redirects are not followed." if 300 <= error.code < 400 else ""
            return f"The webhook answered with status {error.code}.{redirect}"
        case URLError(reason=BaseException() as reason):
            return _cause(reason)
        case ssl.SSLCertVerificationError():
            return f"The server's certificate is not trusted: {error.verify_message}"
        case smtplib.SMTPNotSupportedError():
            return "The mail server does not offer the STARTTLS or the login that [smtp] asks for."
        case smtplib.SMTPAuthenticationError():
            return "The mail server refused the user or the password."
        case smtplib.SMTPRecipientsRefused():
            return "The mail server refused the recipient's address."
        case smtplib.SMTPResponseException():
            return f"The mail server answered with code {error.smtp_code}."
        case TimeoutError():
            return f"There was no answer in {TIMEOUT_SECONDS} seconds."
        case OSError(strerror=str(cause)):
            return f"Sending failed: {cause}."
    return f"Sending failed: {type(error).__name__}."
