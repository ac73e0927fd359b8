"""503 when the database is busy or absent. The limits on a body's size are tested on a real daemon."""

import asyncio
import threading

import pytest
from sqlalchemy import event

from equipoise.daemon import metrics, workers
from equipoise.errors import Unavailable
from equipoise.ledger import failures
from equipoise.ledger.store import Ledger
from equipoise.service.nightly import run_nightly
from tests.daemon.serving import PASSWORD, answer, enrolment, in_process, masked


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


def test_a_database_that_takes_no_writes_is_not_ready_and_a_lost_one_clears_no_alarm(api, clock, monkeypatch):
    monkeypatch.setattr(metrics, "PROBE_SECONDS", 0)
    run_nightly(api.home)
    answer(api.get(None, "/readyz"))
    assert "equipoise_writable 1.0" in api.get(None, "/metrics").text
    api.home.ledger.close()
    event.listen(api.home.ledger.engine, "connect", lambda connection, _: connection.execute("PRAGMA query_only = 1"))
    assert answer(api.get(None, "/readyz"), 503)["code"] == "read_only"
    assert {"equipoise_writable 0.0", "equipoise_database_up 1.0"} < set(api.get(None, "/metrics").text.splitlines())
    api.home.ledger.close()
    (api.home.path / "ledger.db").unlink()
    clock.advance(hours=30)
    assert "equipoise_last_clean_check_age_seconds 108000.0" in api.get(None, "/metrics").text


def test_audits_that_fill_their_pool_hold_up_no_randomization(api, monkeypatch):
    trial, entered, release = api.start("open"), threading.Semaphore(0), threading.Event()
    monkeypatch.setattr(type(trial), "audit", lambda *_: entered.release() or release.wait())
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


def test_a_trial_whose_requests_all_hang_holds_up_neither_another_trial_nor_its_own_unblinding(api, monkeypatch):
    trial, entered, release = api.start("pharmacist"), threading.Semaphore(0), threading.Event()
    trial.randomize(**enrolment("P-1"))
    api.home.start_trial(masked("open", id="other"))
    api.add("elsewhere", "site", trial="other")
    monkeypatch.setattr(type(trial), "progress", lambda _: entered.release() or release.wait())
    monkeypatch.setitem(workers.LIMITS, "quick", workers.PoolLimits(3, 2, 600))
    api.client.app.state.workers = workers.WorkerPools(api.home.ledger)
    hanging = [threading.Thread(target=api.get, args=("coordinator", "progress")) for _ in range(6)]
    try:
        for request in hanging:
            request.start()
        assert all(entered.acquire(timeout=30) for _ in range(2))
        answer(api.post("elsewhere", "/v1/trials/other/randomizations", **enrolment("P-1")), 201)
        answer(api.post("site", "unblindings", participant="P-1", reason="overdose", password=PASSWORD))
    finally:
        release.set()
        for request in hanging:
            request.join()


def test_a_request_that_has_queued_too_long_is_turned_away_undone(home, monkeypatch):
    monkeypatch.setitem(workers.LIMITS, "slow", workers.PoolLimits(0, 1, 0.01))
    done = []
    with pytest.raises(Unavailable):
        asyncio.run(workers.WorkerPools(home.ledger).run("slow", None, done.append, "work"))
    assert done == []
