"""503 when the database is busy or absent. The limits on a body's size are tested on a real daemon."""

import asyncio
import threading

import pytest

from equipoise.daemon.api.answering import WorkerPool
from equipoise.errors import Unavailable
from equipoise.ledger import failures
from equipoise.ledger.store import Ledger
from tests.daemon.serving import answer, enrolment, in_process


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(failures, "PATIENCE_SECONDS", 0.2)


def test_a_busy_database_gives_503_and_the_retry_succeeds(impatient, any_home, database_url):
    with in_process(any_home) as api, Ledger(database_url) as other:
        api.start("open")
        with other.writing("trial/masked"):
            busy = api.post("site", "randomizations", **enrolment("P-1"))
        assert (busy.status_code, busy.headers["retry-after"]) == (503, "2")
        answer(api.post("site", "randomizations", **enrolment("P-1")), 201)


def test_an_absent_database_gives_503_and_the_process_stays_healthy(api):
    api.start("open")
    api.home.ledger.close()
    (api.home.path / "ledger.db").rename(api.home.path / "away.db")
    for response in (api.post("site", "randomizations", **enrolment("P-1")), api.get(None, "/readyz")):
        assert (response.status_code, response.headers["retry-after"]) == (503, "2")
    assert answer(api.get(None, "/healthz")) == {"status": "ok"}
    assert "equipoise_database_up 0.0" in api.get(None, "/metrics").text
    (api.home.path / "away.db").rename(api.home.path / "ledger.db")
    answer(api.post("site", "randomizations", **enrolment("P-1")), 201)


def test_audits_that_fill_their_lane_hold_up_no_randomization(api, monkeypatch):
    trial, entered, release = api.start("open"), threading.Semaphore(0), threading.Event()
    monkeypatch.setattr(type(trial), "audit", lambda _: entered.release() or release.wait())
    auditors = [threading.Thread(target=api.get, args=("auditor", "audit")) for _ in range(40)]
    try:
        for auditor in auditors:
            auditor.start()
        assert all(entered.acquire(timeout=30) for _ in range(4))
        answer(api.post("site", "randomizations", **enrolment("P-1")), 201)
    finally:
        release.set()
        for auditor in auditors:
            auditor.join()


def test_a_request_that_has_queued_too_long_is_turned_away_undone():
    done = []
    with pytest.raises(Unavailable):
        asyncio.run(WorkerPool("late", 1, -1).run(done.append, "work"))
    assert done == []
