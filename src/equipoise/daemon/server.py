"""`equipoise serve`: the web application and the scheduler, in one process, until SIGTERM or SIGINT."""

import errno
import gc
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import structlog
import uvicorn
from fastapi import FastAPI

from equipoise.daemon import console
from equipoise.daemon.app import create_app
from equipoise.daemon.logs import logging_to_stderr
from equipoise.daemon.scheduler import running
from equipoise.errors import Refused
from equipoise.service.home import Home
from equipoise.service.settings import load_settings

BACKLOG = 2048
GRACE_SECONDS = 20
SLOW_GRACE_SECONDS = 3
SWITCH_SECONDS = 0.001
"""How long a busy thread keeps the interpreter's lock while another waits for it.

A randomization releases the lock at each of its calls to the database. At the default of 5 ms, it would wait that
long after each call whenever an audit or a nightly check is running.
"""

log = structlog.get_logger()


def serve(home: Home, host: str = "127.0.0.1", port: int = 8000) -> None:
    """Serve until a signal comes, then finish the requests under way, except slow ones. Port 0 means any free port."""
    settings = load_settings(home.path)
    with _listening(host, port) as listener, logging_to_stderr():
        app = create_app(home, settings)
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            server_header=False,
            lifespan="off",
            ws="none",
            backlog=BACKLOG,
            proxy_headers=bool(settings.daemon.trusted_proxies),
            forwarded_allow_ips=settings.daemon.trusted_proxies,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
        server = _Server(config)
        sys.setswitchinterval(SWITCH_SECONDS)
        with _stopped_by_signals(server), running(home, settings, app.state.accounts):
            app.state.warming = True
            threading.Thread(target=_warm, args=[app, home], name="warm", daemon=True).start()
            log.info("serving", host=host, port=listener.getsockname()[1])
            server.run([listener])
        log.info("stopped")


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        app = cast(FastAPI, self.config.app)
        app.state.workers.abandon_slow_work(SLOW_GRACE_SECONDS)
        await super().shutdown(sockets)


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except (OSError, OverflowError, TypeError) as error:
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            raise Refused(f"Port {port} on {host} is in use. Stop what holds it, or give another --port.") from None
        raise Refused(f"Cannot listen on {host} port {port}: {error}") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@contextmanager
def _stopped_by_signals(server: uvicorn.Server) -> Iterator[None]:
    """Uvicorn raises the signal again once it has stopped. Catching it lets the scheduler's jobs end cleanly."""

    def stop(*_: object) -> None:
        server.should_exit = True

    before = {number: signal.signal(number, stop) for number in (signal.SIGTERM, signal.SIGINT)}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _warm(app: FastAPI, home: Home) -> None:
    """Load every trial, so that the first randomization does not wait for its log to be read."""
    try:
        for trial in home.trial_ids():
            try:
                with home.log(trial).current():
                    pass
            except Exception:
                log.exception("trial not loaded", trial=trial)
        console.warm()
        # A full garbage collection stops every request while it walks all objects. Most of them are the libraries,
        # the routes and the trials that are loaded by now, so later collections are told to pass over those.
        gc.collect()
        gc.freeze()
    except Exception:
        log.exception("caches not warmed")
    finally:
        app.state.warming = False
