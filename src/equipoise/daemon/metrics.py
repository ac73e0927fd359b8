"""Prometheus metrics. Anyone may read them, so they name no trial and count nothing that is unblinded."""

import math
import time
from contextlib import suppress
from datetime import datetime

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from equipoise.errors import Unavailable
from equipoise.service.home import Home
from equipoise.service.nightly.runs import last_clean_at

BUCKETS = (0.005, 0.025, 0.1, 0.25, 1, 5, 30)
PROBE_SECONDS = 1.0


class Metrics:
    def __init__(self, home: Home) -> None:
        self._home = home
        self._registry = registry = CollectorRegistry()
        self._requests = Counter("equipoise_requests", "Requests answered.", ["route", "status"], registry=registry)
        self._seconds = Histogram("equipoise_request_seconds", "Time to answer.", buckets=BUCKETS, registry=registry)
        self._database = Gauge("equipoise_database_up", "Whether the database answers.", registry=registry)
        self._writable = Gauge("equipoise_writable", "Whether a write succeeds.", registry=registry)
        self._age = Gauge(
            "equipoise_last_clean_check_age_seconds",
            "Time since a nightly check last found no fault, as far as this process knows. +Inf if none has.",
            registry=registry,
        )
        ProcessCollector(registry=registry)
        self._clean_at: datetime | None = None
        self._written_at = -math.inf

    def count(self, route: str, status: int, seconds: float) -> None:
        self._requests.labels(route, status).inc()
        self._seconds.observe(seconds)

    def check_writable(self) -> None:
        """Raise Unavailable if a write fails. Anyone may ask, so a success is reused for PROBE_SECONDS."""
        if time.monotonic() > self._written_at + PROBE_SECONDS:
            self._home.check_writable()
            self._written_at = time.monotonic()

    def text(self) -> bytes:
        """Render the metrics. While the database is down, the check's age keeps rising, so its alarm stays on."""
        is_up = is_writable = False
        with suppress(Unavailable):
            self._clean_at, is_up = last_clean_at(self._home), True
            self.check_writable()
            is_writable = True
        self._age.set((self._home.clock() - self._clean_at).total_seconds() if self._clean_at else math.inf)
        self._database.set(is_up)
        self._writable.set(is_writable)
        return generate_latest(self._registry)
