import hashlib
import hmac
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from sqlalchemy import text

import equipoise
from equipoise.audit.seals import read_checkpoint
from equipoise.errors import Forbidden
from equipoise.service.alerts import Alert, delivery, enqueue
from equipoise.service.alerts import channels as delivery_channels
from equipoise.service.alerts.delivery import deliver_alerts, send_directly, send_test_alerts
from equipoise.service.alerts.history import list_alerts
from equipoise.service.permissions import Caller, Grant
from tests import receivers
from tests.daemon.serving import eventually
from tests.receivers import certified, mail_server, queued
from tests.trials import design

webhook = receivers.webhook

HALT = Alert("halt", "operators", "Halted.", "one")


def configure(home, *recipients, smtp=None):
    """Each recipient is its audience and its keys."""
    tables = [*((f"[[alerts.{audience}]]", keys) for audience, keys in recipients), *[("[smtp]", smtp)] * bool(smtp)]
    lines = [line for head, keys in tables for line in (head, *(f"{key} = {value!r}" for key, value in keys.items()))]
    (home.path / "settings.toml").write_text("\n".join(lines))


def raise_alerts(home, *raised):
    with home.ledger.writing("alerts") as transaction:
        enqueue(transaction.connection, raised, home.clock())


def test_each_recipient_gets_only_the_alerts_of_its_audience_trials_and_sites(any_home, webhook):
    configure(
        any_home,
        ("operators", {"webhook": webhook.url + "/all"}),
        ("operators", {"webhook": webhook.url + "/two", "trials": ["Two"]}),
        ("unblinded", {"webhook": webhook.url + "/committee", "trials": ["one"]}),
        ("pharmacists", {"webhook": webhook.url + "/leeds", "sites": ["LEEDS"], "trials": ["one"]}),
        ("pharmacists", {"webhook": webhook.url + "/leeds", "sites": ["leeds", "hull"]}),
    )
    raise_alerts(
        any_home,
        HALT,
        Alert("triggers", "operators", "Gone."),
        *(Alert(f"verdict-{trial}", "unblinded", "See it.", trial) for trial in ("one", "two")),
        *(Alert(f"low-{site}", "pharmacists", "Low.", "one", site) for site in ("leeds", "york", "hull")),
    )
    deliver_alerts(any_home)
    assert deliver_alerts(any_home) == []
    paths = ("/all", "/two", "/committee", "/leeds")
    assert [sorted(alert["kind"] for alert in webhook.received(path)) for path in paths] == [
        ["halt", "triggers"],
        ["triggers"],
        ["verdict-one"],
        ["low-hull", "low-leeds"],
    ]
    assert sorted(alert["kind"] for alert in queued(any_home)) == ["low-york", "verdict-two"]
    with any_home.ledger.connected() as connection:
        assert connection.scalar(text("SELECT count(*) FROM deliveries")) == 0


def test_a_checkpoint_arrives_signed_in_a_form_that_the_audit_reads(home, webhook, monkeypatch, tmp_path):
    monkeypatch.setenv("TEST_URL", webhook.url)
    monkeypatch.setenv("TEST_SECRET", "shared")
    configure(home, ("unblinded", {"webhook_env": "TEST_URL", "secret_env": "TEST_SECRET"}))
    checkpoint = home.start_trial(design()).checkpoint()
    deliver_alerts(home)
    [(_, headers, body)] = webhook.requests
    assert headers["X-Equipoise-Signature"] == "sha256=" + hmac.new(b"shared", body, hashlib.sha256).hexdigest()
    (tmp_path / "kept.json").write_bytes(body)
    assert read_checkpoint(tmp_path / "kept.json") == checkpoint


def test_only_the_failing_recipient_is_retried_ever_more_slowly_and_across_a_restart(home, clock, webhook):
    configure(home, *(("operators", {"webhook": webhook.url + path}) for path in ("/down", "/up")))
    webhook.statuses["/down"] = 500
    raise_alerts(home, HALT)
    minutes = []
    for minute in range(190):
        minutes += [minute for done in deliver_alerts(home) if done.failure == "The webhook answered with status 500."]
        clock.advance(minutes=1)
    assert minutes == [0, 1, 3, 7, 15, 31, 63, 123, 183]

    webhook.statuses.clear()
    clock.advance(hours=1)
    with equipoise.open_home(home.path, clock=clock) as restarted:
        assert [done.failure for done in deliver_alerts(restarted)] == [None]
    assert (len(webhook.received("/up")), queued(home)) == (1, [])
    assert len({alert["id"] for alert in webhook.received("/down")}) == 1


@pytest.mark.parametrize("status", [301, 302, 307])
def test_a_redirect_is_a_failure_and_is_not_followed(home, webhook, status):
    configure(home, ("operators", {"webhook": webhook.url}))
    webhook.statuses["/"] = status
    [done] = send_test_alerts(home)
    assert "not followed" in done.failure
    assert [path for path, *_ in webhook.requests] == ["/"]


def test_a_webhook_with_an_untrusted_certificate_gets_nothing(home, webhook, tmp_path):
    webhook.socket = certified(tmp_path)[0].wrap_socket(webhook.socket, server_side=True)
    configure(home, ("operators", {"webhook": webhook.url.replace("http", "https")}))
    assert "not trusted" in send_test_alerts(home)[0].failure
    assert webhook.requests == []


def test_nodes_that_deliver_at_once_send_each_alert_once(any_home, webhook):
    configure(any_home, ("operators", {"webhook": webhook.url}))
    raise_alerts(any_home, *(Alert("halt", "operators", str(number)) for number in range(20)))
    with ThreadPoolExecutor(4) as nodes:
        list(nodes.map(deliver_alerts, [any_home] * 4))
    assert sorted(int(alert["message"]) for alert in webhook.received()) == list(range(20))


def test_no_lock_is_held_while_a_recipient_is_answering(any_home, webhook):
    configure(any_home, ("operators", {"webhook": webhook.url}))
    trial = any_home.start_trial(design())
    raise_alerts(any_home, HALT)
    webhook.meanwhile = lambda: (trial.randomize("P1", "main"), trial.checkpoint())
    assert [done.failure for done in deliver_alerts(any_home)] == [None]
    assert [alert["kind"] for alert in queued(any_home)] == ["checkpoint"]


def test_a_recipient_that_hangs_is_tried_once_in_a_pass(home, webhook, monkeypatch):
    monkeypatch.setattr(delivery_channels, "TIMEOUT_SECONDS", 0.1)
    configure(home, ("operators", {"webhook": webhook.url}))
    raise_alerts(home, HALT, Alert("halt", "operators", "Halted.", "two"))
    release = threading.Event()
    webhook.meanwhile = lambda: release.wait(5)
    [done] = deliver_alerts(home)
    release.set()
    assert "no answer" in done.failure


def test_an_alert_whose_sender_died_is_sent_by_another_once_the_claim_runs_out(home, clock, webhook, monkeypatch):
    configure(home, ("operators", {"webhook": webhook.url}))
    raise_alerts(home, HALT)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(delivery, "send", lambda *_: 1 / 0)
        deliver_alerts(home)
    assert deliver_alerts(home) == []
    clock.advance(minutes=5)
    deliver_alerts(home)
    assert len(webhook.received()) == 1


def test_a_clock_that_is_put_back_does_not_strand_an_alert(home, clock, webhook):
    configure(home, ("operators", {"webhook": webhook.url}))
    raise_alerts(home, HALT)
    webhook.statuses["/"] = 503
    deliver_alerts(home)
    webhook.statuses.clear()
    clock.advance(days=-365)
    assert [done.failure for done in deliver_alerts(home)] == [None]


def kept(home, caller=None, trial=None):
    return [(alert.kind, alert.delivery) for alert in list_alerts(home, caller or home.owner, trial)]


def test_alerts_for_nobody_wait_two_weeks_for_a_recipient_and_are_kept_for_good(any_home, clock, webhook):
    raise_alerts(any_home, HALT)
    clock.advance(days=1)
    raise_alerts(any_home, Alert("verdict", "unblinded", "See it."))
    clock.advance(days=12)
    deliver_alerts(any_home)
    assert kept(any_home) == [("verdict", "no recipient"), ("halt", "no recipient")]
    configure(any_home, ("operators", {"webhook": webhook.url}))
    assert kept(any_home) == [("verdict", "no recipient"), ("halt", "waiting")]
    clock.advance(days=3)
    deliver_alerts(any_home)
    assert ([alert["kind"] for alert in webhook.received()], queued(any_home)) == (["halt"], [])
    assert kept(any_home) == [("verdict", "no recipient"), ("halt", "sent")]


def test_a_clock_that_jumps_ahead_gives_up_no_alert_before_it_has_been_tried(home, clock, webhook):
    configure(home, ("operators", {"webhook": webhook.url}))
    webhook.statuses["/"] = 500
    raise_alerts(home, HALT)
    for _ in range(30):
        clock.advance(days=365)
        deliver_alerts(home)
    assert (len(webhook.requests), kept(home)) == (24, [("halt", "failed")])


def test_each_role_reads_only_its_own_alerts_and_an_unblinded_read_is_logged(home):
    trial = home.start_trial(design(id="one", sites=["leeds", "york"]))
    trial.checkpoint()
    raise_alerts(
        home,
        HALT,
        Alert("other-trial", "operators", "Halted.", "two"),
        Alert("access", "operators", "An account changed."),
        Alert("verdict", "unblinded", "See it.", "one"),
        *(Alert(f"low-{site}", "pharmacists", "Low.", "one", site) for site in ("leeds", "york")),
    )

    def read_by(role, trial="one", sites=()):
        return {kind for kind, _ in kept(home, Caller(role, "api", (Grant(role, trial, sites),)))}

    assert read_by("coordinator") == {"halt"}
    assert read_by("admin", None) == {"halt", "other-trial", "access"}
    assert home.ledger.head("access/one").seq == 0
    assert read_by("committee") == {"halt", "verdict"}
    assert read_by("pharmacist", sites=("leeds",)) == {"low-leeds"}
    assert home.ledger.head("access/one").seq == 2
    with pytest.raises(Forbidden):
        read_by("site", sites=("leeds",))


def test_an_alert_can_be_sent_with_no_database(home, clock, webhook):
    configure(home, ("operators", {"webhook": webhook.url}), ("unblinded", {"webhook": webhook.url + "/other"}))
    home.close()
    (home.path / "ledger.db").unlink()
    send_directly(home.path, HALT, clock.now)
    assert eventually(webhook.received)[0]["kind"] == "halt"
    assert len(webhook.requests) == 1


@pytest.mark.parametrize(("scan_seconds", "farewell"), [(1.2, "221 Bye"), (0, "421 Shutting down")])
def test_mail_that_was_accepted_slowly_or_rudely_is_sent_once(home, clock, monkeypatch, scan_seconds, farewell):
    monkeypatch.setattr(delivery_channels, "TIMEOUT_SECONDS", 1)
    with mail_server() as mailbox:
        mailbox.scan_seconds, mailbox.farewell = scan_seconds, farewell
        configure(home, ("operators", {"email": "unit@example.org"}), smtp=smtp_of(mailbox, security="none"))
        raise_alerts(home, HALT)
        for _ in range(2):
            deliver_alerts(home)
            clock.advance(hours=2)
    assert (len(mailbox.mail), kept(home)) == (1, [("halt", "sent")])


def smtp_of(mailbox, **keys):
    return {"host": "127.0.0.1", "port": mailbox.port, "sender": "equipoise@example.org", **keys}


def test_mail_keeps_users_text_in_its_body_and_carries_no_checkpoint(home):
    site = "Zürich\r\nBcc: other@example.org"
    with mail_server() as mailbox:
        recipients = [(audience, {"email": f"{audience}@example.org"}) for audience in ("operators", "unblinded")]
        configure(home, *recipients, smtp=smtp_of(mailbox, security="none"))
        home.start_trial(design()).checkpoint()
        raise_alerts(home, Alert("unblinding", "operators", "Unblinded.", "one", site))
        raise_alerts(home, Alert("verdict", "unblinded", "See it.", "one"))
        deliver_alerts(home)
    (to_operators, first), (to_unblinded, second) = sorted(mailbox.mail, key=lambda mail: mail[0])
    assert (to_operators, to_unblinded) == (["operators@example.org"], ["unblinded@example.org"])
    assert (first["Subject"], first["Bcc"], second["Subject"]) == (
        "Equipoise alert: unblinding",
        None,
        "Equipoise alert",
    )
    assert site in first.get_content()


@pytest.mark.filterwarnings("ignore:Session.login_data")
@pytest.mark.parametrize("security", ["starttls", "tls"])
def test_mail_goes_only_to_a_verified_server(home, tmp_path, monkeypatch, security):
    context, certificate = certified(tmp_path)
    options = (
        {"tls_context": context} if security == "starttls" else {"ssl_context": context, "auth_require_tls": False}
    )
    with mail_server(**options) as mailbox:

        def failure(password, **keys):
            monkeypatch.setenv("TEST_PASSWORD", password)
            smtp = smtp_of(mailbox, security=security, user="me", password_env="TEST_PASSWORD", **keys)
            configure(home, ("operators", {"email": "unit@example.org"}), smtp=smtp)
            return send_test_alerts(home)[0].failure

        assert "not trusted" in failure("right")
        assert mailbox.logins == []
        assert "refused the user or the password" in failure("wrong", ca_file=str(certificate))
        assert mailbox.mail == []
        assert failure("right", ca_file=str(certificate)) is None
    assert len(mailbox.mail) == 1


def test_by_default_a_mail_server_without_tls_gets_nothing(home):
    with mail_server() as mailbox:
        configure(home, ("operators", {"email": "unit@example.org"}), smtp=smtp_of(mailbox))
        assert "STARTTLS" in send_test_alerts(home)[0].failure
    assert mailbox.mail == []
