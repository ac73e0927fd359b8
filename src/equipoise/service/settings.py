"""settings.toml: when the nightly check runs, who gets alerts, and how the daemon is reached."""

import os
import re
from collections.abc import Iterator
from datetime import time
from ipaddress import ip_network
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError, model_validator

from equipoise.design.fields import Name, Section
from equipoise.design.files import problems_of, read_toml
from equipoise.errors import Refused

Audience = Literal["operators", "unblinded", "pharmacists"]


def _matching(pattern: str, shape: str) -> AfterValidator:
    """A check that text matches the pattern. Its message omits the text, which may be a misplaced secret."""

    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"must be {shape}")
        return text

    return AfterValidator(check)


def _time_of_day(given: object) -> time:
    found = re.fullmatch(r"([01]?[0-9]|2[0-3]):([0-5][0-9])(:00)?", str(given))
    if not found:
        raise ValueError('must be a time of day in UTC, such as "02:30"')
    return time(int(found[1]), int(found[2]))


def _network(text: str) -> str:
    try:
        ip_network(text)
    except ValueError:
        raise ValueError('must be an IP address or network, such as "127.0.0.1" or "10.0.0.0/24"') from None
    return text


def checked_url(url: str) -> str:
    try:
        parts = urlsplit(url)
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and "@" not in parts.netloc
    except ValueError:
        usable = False
    if not usable or not re.fullmatch(r"[!-~]+", url):
        raise ValueError("must be an http or https URL in ASCII, with no space, user or password")
    return url


Email = Annotated[str, _matching(r"[\w.+'=%/-]+@[\w.-]+", "one plain address, such as name@example.org")]
Variable = Annotated[str, _matching(r"[A-Z_][A-Z0-9_]*", "the name of an environment variable, in capitals")]
Names = Annotated[list[Name], Field(min_length=1)]


class Recipient(Section):
    """Someone who gets alerts. With no `trials`, they get those of every trial."""

    email: Email | None = None
    webhook: Annotated[str, AfterValidator(checked_url)] | None = None
    webhook_env: Variable | None = None
    secret_env: Variable | None = None
    trials: Names | None = None

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if [self.email, self.webhook, self.webhook_env].count(None) != 2:
            raise ValueError("needs exactly one of email, webhook and webhook_env")
        if self.email and self.secret_env:
            raise ValueError("secret_env signs webhooks, and does nothing for an email")
        return self

    @property
    def address(self) -> str:
        return self.email or self.webhook or f"${self.webhook_env}"


class Pharmacist(Recipient):
    """A recipient of alerts about kits. With no `sites`, they get those of every site."""

    sites: Names | None = None


class Alerts(Section):
    operators: list[Recipient] = []
    unblinded: list[Recipient] = []
    pharmacists: list[Pharmacist] = []

    def recipients(self) -> Iterator[tuple[Audience, str, Recipient]]:
        """Each recipient, after its audience and its key in the file."""
        audiences: tuple[Audience, ...] = ("operators", "unblinded", "pharmacists")
        for audience in audiences:
            for number, recipient in enumerate(getattr(self, audience), 1):
                yield audience, f"alerts.{audience}[{number}]", recipient


class Smtp(Section):
    """The mail server. `ca_file` holds the certificates to trust in place of the system's."""

    host: Name
    sender: Email
    security: Literal["starttls", "tls", "none"] = "starttls"
    port: Annotated[int, Field(strict=True, ge=1, le=65535)] | None = None
    user: str | None = None
    password_env: Variable | None = None
    ca_file: str | None = None

    @model_validator(mode="after")
    def _logs_in_safely(self) -> Self:
        if (self.user is None) != (self.password_env is None):
            raise ValueError("user and password_env go together")
        if self.user and self.security == "none":
            raise ValueError('a password is never sent with security = "none"')
        return self


class Nightly(Section):
    at: Annotated[time, BeforeValidator(_time_of_day)] = time(2, 30)
    """In UTC."""


class Daemon(Section):
    trusted_proxies: list[Annotated[str, AfterValidator(_network)]] = []
    console_idle_minutes: Annotated[int, Field(strict=True, ge=1, le=480)] = 15


class Settings(Section):
    nightly: Nightly = Field(default_factory=Nightly)
    daemon: Daemon = Field(default_factory=Daemon)
    alerts: Alerts = Field(default_factory=Alerts)
    smtp: Smtp | None = None


def load_settings(home: Path) -> Settings:
    """Read the home folder's settings.toml, or give the defaults if there is none."""
    path = home / "settings.toml"
    try:
        settings = Settings.model_validate(read_toml(path) if path.exists() else {})
    except ValidationError as error:
        raise Refused(f"{path} cannot be used.", problems_of(error, Settings), code="bad_settings") from None
    if not settings.smtp and any(recipient.email for *_, recipient in settings.alerts.recipients()):
        problem = "smtp: is required, since a recipient has an email address"
        raise Refused(f"{path} cannot be used.", [problem], code="bad_settings")
    return settings


def secret(variable: str) -> str:
    if not (value := os.environ.get(variable)):
        raise Refused(
            f"settings.toml names the environment variable {variable}, which is not set.", code="bad_settings"
        )
    return value


def require_secrets(settings: Settings) -> None:
    """Refuse if a secret's environment variable is not set, so that a daemon fails at its start and not later."""
    named = [name for *_, each in settings.alerts.recipients() for name in (each.webhook_env, each.secret_env)]
    for variable in filter(None, [*named, settings.smtp.password_env if settings.smtp else None]):
        secret(variable)
