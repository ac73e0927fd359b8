"""Calls to REDCap's API, kept under its rate limit. No message from here holds the token."""

import json
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from functools import cache
from ssl import SSLContext
from typing import Any, Self

import httpx

from equipoise.errors import Unavailable

Row = dict[str, Any]

TIMEOUT_SECONDS = 30
REQUESTS_PER_SECOND = 4.0
BURST = 30
"""With these, a process sends at most 270 requests a minute. By default REDCap bans an address that sends over 600."""


class RedcapFault(Unavailable):
    """REDCap cannot be used just now. The message says what to do, and is safe to show to blinded staff."""

    code = "redcap"


class Rejected(RedcapFault):
    """REDCap understood the request, and refused it."""


class Throttle:
    """A token bucket, shared by every trial on one server."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._full_at = 0.0

    def wait(self, *, taking: int = 1, leaving: int = 0) -> None:
        """Wait until the bucket can give `taking` requests, and still hold `leaving`."""
        with self._lock:
            now = time.monotonic()
            self._full_at = max(self._full_at, now) + taking / REQUESTS_PER_SECOND
            delay = self._full_at - now - (BURST - leaving) / REQUESTS_PER_SECOND
        if delay > 0:
            time.sleep(delay)


_throttles: dict[str, Throttle] = defaultdict(Throttle)


@cache
def _certificates() -> SSLContext:
    return httpx.create_ssl_context()


class Client:
    """Calls one project's API. `pulse` is called before each request, and `server_time` is from the latest reply."""

    def __init__(self, url: str, token_variable: str, pulse: Callable[[], None] = lambda: None) -> None:
        self.token = os.environ.get(token_variable, "").strip()
        if not self.token:
            raise RedcapFault(
                f"The environment variable {token_variable} is not set here. Set it to the project's API token, "
                "and restart the daemon.",
                code="redcap_token",
            )
        self.server_time = datetime.now(UTC)
        self._url, self._variable, self._pulse = url, token_variable, pulse
        self._http = httpx.Client(timeout=TIMEOUT_SECONDS, verify=_certificates())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._http.close()

    def project(self) -> Row:
        reply = self._post({"content": "project"})
        if not isinstance(reply, dict) or "project_id" not in reply:
            raise self._not_redcap()
        return reply

    def export(self, content: str, **parameters: str | Sequence[str]) -> list[Row]:
        form = {"content": content}
        for name, value in parameters.items():
            form |= {name: value} if isinstance(value, str) else {f"{name}[{at}]": v for at, v in enumerate(value)}
        reply = self._post(form)
        if not isinstance(reply, list) or not all(isinstance(row, dict) for row in reply):
            raise self._not_redcap()
        return reply

    def import_records(self, rows: Sequence[Row]) -> None:
        """Write the rows, in which a blank erases. REDCap creates a record that is absent, so read each one first."""
        options = {"type": "flat", "overwriteBehavior": "overwrite", "forceAutoNumber": "false"}
        self._post({"content": "record", "data": json.dumps(rows), **options})

    def leave_room(self, requests: int) -> None:
        """Wait until this many requests could be sent at once."""
        self._throttle().wait(taking=0, leaving=requests)

    def _throttle(self) -> Throttle:
        return _throttles[httpx.URL(self._url).netloc.decode()]

    def _post(self, form: dict[str, str]) -> object:
        self._pulse()
        try:
            self._throttle().wait()
            reply = self._http.post(
                self._url, data={"token": self.token, "format": "json", "returnFormat": "json", **form}
            )
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise self._outage(str(error) or type(error).__name__) from None
        with suppress(KeyError, ValueError):
            self.server_time = parsedate_to_datetime(reply.headers["date"]).replace(tzinfo=UTC)
        if reply.status_code >= 500 or reply.status_code in (408, 429):
            raise self._outage(f"status {reply.status_code}")
        try:
            content = reply.json()
        except ValueError:
            raise self._not_redcap(reply.status_code) from None
        if not (isinstance(content, dict) and "error" in content):
            if not reply.is_success:
                raise self._not_redcap(reply.status_code)
            return content
        said = " ".join(str(content["error"]).replace(self.token, "[token]").split())[:300]
        if reply.status_code in (401, 403):
            raise RedcapFault(
                f'REDCap refused the token in {self._variable}: "{said}". Check that it is still valid and has the '
                "API Export and API Import rights. After replacing it, restart the daemon.",
                code="redcap_token",
            )
        raise Rejected(f'REDCap refused a request: "{said}".', code="redcap_rejected")

    def _outage(self, cause: str) -> RedcapFault:
        return RedcapFault(
            f"REDCap did not answer ({cause:.200}). The connector tries again every minute, and will catch up. "
            "If this lasts, contact REDCap's administrator.",
            code="redcap_unreachable",
        )

    def _not_redcap(self, status: int = 200) -> RedcapFault:
        return RedcapFault(
            f"{self._url} did not answer as REDCap's API does (status {status}). Check the URL, and ask REDCap's "
            "administrator whether the server is offline or has banned this address.",
            code="redcap_unreachable",
        )
