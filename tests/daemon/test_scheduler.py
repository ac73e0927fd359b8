import random
import shutil
import socket
import threading
import time
from contextlib import ExitStack
from datetime import UTC, date, datetime, timedelta

import pytest
from structlog.testing import capture_logs

import equipoise
from equipoise.daemon import scheduler
from equipoise.daemon.scheduler import Jobs, scheduler_of
from equipoise.errors import Refused
from equipoise.service.accounts import Accounts
from equipoise.service.alerts import Alert, channels, enqueue
from equipoise.service.nightly.runs import Claim, NightlyChecked, recent_runs
from equipoise.service.settings import load_settings
from equipoise.service.store import system_log
from tests import receivers
from tests.daemon.serving import eventually
from tests.receivers import queued
from tests.trials import design, records, run

webhook = receivers.webhook


def jobs_of(home):
    return Jobs(home, load_settings(home.path), Accounts(home))


def running(home):
    return scheduler.running(home, load_settings(home.path), Accounts(home))


def send_alerts(home):
    jobs = jobs_of(home)
    jobs.alerts()
    jobs.sender.wait(60)


def raise_alert(home, audience="operators"):
    with home.ledger.writing("alerts") as transaction:
        enqueue(transaction.connection, [Alert("any", audience, "")], home.clock())


@pytest.fixture
def in_london(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Europe/London")
        time.tzset()
        yield
    time.tzset()


def spans_up(seed, start, end):
    """Outages of minutes to days, between stretches of an hour to a week."""
    chance, now = random.Random(seed), start
    while now < end:
        until = min(now + timedelta(minutes=chance.randint(60, 10_000)), end)
        yield now, until
        now = until + timedelta(minutes=chance.choice([3, 200, 1500, 9000]))


def test_a_year_with_outages_and_two_nodes_has_one_check_for_each_day_that_either_was_up(home, clock, in_london):
    """In London 01:33 comes twice on one night of the year, and never on another."""
    (home.path / "settings.toml").write_text('[nightly]\nat = "01:33"')
    start, end = datetime(2027, 1, 1, 1, 33, tzinfo=UTC), datetime(2028, 1, 1, 1, 33, tzinfo=UTC)
    firings, earliest, following = [], {}, {}
    with equipoise.open_home(home.path, clock=clock) as second:
        for seed, node in enumerate((home, second)):
            for up, down in spans_up(seed, start, end):
                job, now = scheduler_of(jobs_of(node)).get_job("nightly"), up
                while now < down:
                    firings.append((now, job))
                    if now not in following:  # both nodes have the same trigger
                        following[now] = job.trigger.get_next_fire_time(now, now + timedelta(seconds=1))
                    now = following[now]
                for number in range((up - start).days, (down - timedelta(seconds=1) - start).days + 1):
                    begins = start + timedelta(number)
                    earliest[begins.date()] = min(max(up, begins), earliest.get(begins.date(), end))
        for clock.now, job in sorted(firings, key=lambda firing: firing[0]):
            job.func(*job.args)
    logged = system_log.Reader(NightlyChecked).follow(home.ledger.read("system"))
    checks = [(event.data.day, event.at) for _, event in logged]
    assert checks == sorted(earliest.items())
    assert 300 < len(checks) < 365
    assert {date(2027, 3, 28), date(2027, 10, 31)} <= earliest.keys()


def test_a_node_takes_over_from_one_that_crashed_in_mid_run(home, clock):
    assert Claim(home, date(2027, 1, 4)).take(force=False)
    jobs = jobs_of(home)
    jobs.nightly()
    assert recent_runs(home) == []
    clock.advance(minutes=5)
    jobs.nightly()
    assert len(recent_runs(home)) == 1


def test_a_node_that_did_not_run_the_check_looks_at_its_own_cache_once(any_home, clock, database_url, tmp_path):
    run(any_home.start_trial(design()), 2)
    shutil.copytree(any_home.path, tmp_path / "second")
    with ExitStack() as stack:
        second = stack.enter_context(equipoise.open_home(tmp_path / "second", database_url=database_url, clock=clock))
        logged = stack.enter_context(capture_logs())
        jobs_of(any_home).nightly()
        jobs = jobs_of(second)
        for _ in range(2):
            with second.log("thompson").current() as state:
                state.enrolled += 1
            jobs.nightly()
    assert [line.get("kind") for line in logged] == [None, "cache"]
    assert len(recent_runs(any_home)) == 1


def test_an_analysis_is_taken_once_when_follow_up_passes_and_no_log_line_tells(home, clock):
    rule = {"when": "beats_value", "value": 0.01, "above": [0.5], "looks": [4], "then": "stop", "needs": "any"}
    changes = {"outcomes": {"response": {"follow_up_days": 28}}, "allocation": {"binding": True}, "stopping": [rule]}
    trial = home.start_trial(design(**changes))
    run(trial, 4, lambda *_: {"response": 1})
    jobs, before = jobs_of(home), len(records(home, trial))
    with capture_logs() as logged:
        clock.advance(days=27)
        jobs.upkeep()
        assert len(records(home, trial)) == before
        clock.advance(days=1)
        jobs.upkeep()
        jobs.upkeep()
    assert (len(records(home, trial)), trial.progress().phase, logged) == (before + 1, "follow-up", [])
    assert [alert["kind"] for alert in queued(home)] == ["verdict"]
    assert trial.audit().ok


def test_a_failure_is_logged_only_for_an_operators_alert_or_a_checkpoint(home, webhook):
    audiences = ("operators", "unblinded", "pharmacists")
    tables = (f'[[alerts.{audience}]]\nwebhook = "{webhook.url}/hunter2"\n' for audience in audiences)
    (home.path / "settings.toml").write_text("".join(tables))
    webhook.statuses["/hunter2"] = 500
    with home.ledger.writing("alerts") as transaction:
        enqueue(transaction.connection, [Alert("any", audience, "") for audience in audiences], home.clock())
    with capture_logs() as logged:
        send_alerts(home)
    assert (len(webhook.requests), [line["recipient"] for line in logged]) == (3, ["alerts.operators[1]"])
    assert "hunter2" not in str(logged)
    home.start_trial(design()).checkpoint()
    with capture_logs() as logged:
        send_alerts(home)
    assert [line["kind"] for line in logged] == ["checkpoint"]


def test_an_unforeseen_error_is_logged_without_its_message(home, monkeypatch):
    monkeypatch.setattr(scheduler, "run_nightly", lambda *_, **__: {}["placebo"])
    job = scheduler_of(jobs_of(home)).get_job("nightly")
    with capture_logs() as logged:
        job.func(*job.args)
    assert logged == [{"event": "job failed", "job": "nightly", "cause": "KeyError", "log_level": "error"}]


def test_a_running_scheduler_catches_up_at_its_start_and_sends_the_checkpoint(home, webhook, monkeypatch):
    monkeypatch.setattr(scheduler, "DELIVERY_SECONDS", 0.05)
    (home.path / "settings.toml").write_text(f'[[alerts.unblinded]]\nwebhook = "{webhook.url}"')
    home.start_trial(design())
    arrived = threading.Event()
    webhook.meanwhile = arrived.set
    with running(home):
        assert arrived.wait(30)
    assert [alert["checkpoint"]["length"] for alert in webhook.received()] == [1]
    assert len(recent_runs(home)) == 1


def test_a_mail_server_that_hangs_for_many_recipients_delays_no_other_alert(home, webhook, monkeypatch):
    monkeypatch.setattr(channels, "TIMEOUT_SECONDS", 600)
    with socket.create_server(("127.0.0.1", 0), backlog=100) as silent:
        (home.path / "settings.toml").write_text(
            "".join(f'[[alerts.pharmacists]]\nemail = "p{number}@example.org"\n' for number in range(20))
            + f'[[alerts.operators]]\nwebhook = "{webhook.url}"\n'
            + f'[smtp]\nhost = "127.0.0.1"\nport = {silent.getsockname()[1]}\nsender = "e@example.org"'
        )
        jobs = jobs_of(home)
        for audience in ("pharmacists", "operators"):
            raise_alert(home, audience)
            jobs.alerts()
        eventually(webhook.received)
        waiting = [silent.accept()[0] for _ in range(20)]
    for connection in waiting:
        connection.close()
    jobs.sender.wait(60)


@pytest.mark.parametrize("step", [timedelta(hours=-1), timedelta(days=3650)], ids=["back", "ahead"])
def test_the_jobs_go_on_after_the_clock_steps_and_the_step_is_logged(home, webhook, monkeypatch, step):
    class Stepped(datetime):
        by = timedelta()

        @classmethod
        def now(cls, zone):
            return datetime.now(zone) + cls.by

    for module in ("equipoise.daemon.scheduler", "apscheduler.schedulers.base"):
        monkeypatch.setattr(f"{module}.datetime", Stepped)
    for name in ("DELIVERY_SECONDS", "CLOCK_CHECK_SECONDS"):
        monkeypatch.setattr(scheduler, name, 0.05)
    (home.path / "settings.toml").write_text(f'[[alerts.operators]]\nwebhook = "{webhook.url}"')
    with capture_logs() as logged, running(home):
        for count in (1, 2, 3):
            raise_alert(home)
            eventually(lambda count=count: len(webhook.received()) == count)
            Stepped.by = step
        jumps = eventually(lambda: [line["seconds"] for line in logged if line["event"] == "the clock jumped"])
    assert jumps == [pytest.approx(step.total_seconds(), abs=5)]


def test_a_daemon_that_lacks_a_secret_does_not_start(home):
    (home.path / "settings.toml").write_text('[[alerts.operators]]\nwebhook_env = "TEST_UNSET_URL"')
    with pytest.raises(Refused, match="TEST_UNSET_URL"), running(home):
        pass
