"""Audits, evidence, keys and restores."""

import csv
import json
import re
import shutil
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread

import pytest

from tests.trials import EXAMPLES, behind_the_guards

HOME = Path("equipoise-home")


@pytest.fixture
def receipts(cli):
    cli.start("thompson")
    return [cli.json(f"randomize thompson P-{number} --site main")["receipt"] for number in (1, 2)]


@pytest.mark.usefixtures("receipts")
def test_a_changed_event_fails_the_audit_the_replay_and_the_nightly_check(cli):
    assert cli("nightly").out.startswith("PASSED.")
    assert cli.json("nightly --if-due") == {"ran": False}
    seq = cli.json("replay thompson P-1")["seq"]
    change = "UPDATE events SET body = replace(body, 'P-1', 'P-9') WHERE stream = 'trial/thompson' AND seq = ?"
    behind_the_guards(HOME / "ledger.db", change, [seq])
    audited = cli.json("audit thompson", status=1)
    assert (audited["ok"], audited["findings"][0]["seq"]) == (False, seq)
    assert audited["findings"][0].keys() == {"seq", "kind", "message"}
    assert re.match(rf"FAILED.*\n\nThe first wrong event\n  - Event {seq} ", cli("audit thompson", status=1).out)
    assert cli("replay thompson P-2", status=1).out.startswith("NOT VERIFIED.")
    assert "thompson (integrity)" in cli("nightly", status=1).out
    assert "halted" in cli("trial list").out


def test_a_bundle_is_audited_with_no_home_against_what_the_inspector_kept(cli, receipts):
    Path("kept.json").write_text(cli("checkpoint thompson --json").out)
    fingerprint = cli.json("key show")["fingerprint"]
    cli("export thompson --bundle whole.zip")
    cli("export thompson --bundle short.zip --as-of 3")
    shutil.rmtree(HOME)
    words = f"audit --checkpoint kept.json --fingerprint {fingerprint} --receipt {receipts[1]} --bundle"
    audited = cli.json(words, "whole.zip", "--report", "audit.html")
    assert (audited["ok"], audited["decisions"], audited["uncovered"]) == (True, 2, 0)
    assert audited["head"] in Path("audit.html").read_text()
    assert {each["kind"] for each in cli.json(words, "short.zip", status=1)["findings"]} == {"checkpoint", "receipt"}
    assert "in use" in cli.refusal(words, "whole.zip", "--report", "whole.zip")
    cli.refusal("audit --bundle kept.json")
    assert not HOME.exists()


def test_the_table_has_a_row_for_each_participant(cli, receipts):
    assert cli.json("export thompson --csv t.csv")["head"] == receipts[1]
    rows = list(csv.DictReader(Path("t.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [row["participant"] for row in rows] == ["P-1", "P-2"]
    assert "either" in cli.refusal("export thompson")


@pytest.mark.usefixtures("receipts")
def test_a_rotated_key_is_a_headline_and_a_lost_one_a_finding(cli):
    first = cli.json("key show")["fingerprint"]
    second = cli.json("key rotate --reason yearly")["fingerprint"]
    assert cli.json("audit thompson")["fingerprints"] == [first, second]
    assert "Headlines" in cli("audit thompson").out
    (HOME / "key").unlink()
    assert "trial rekey" in cli.refusal("randomize thompson P-3 --site main")
    third = cli.json("trial rekey thompson --reason lost")["fingerprint"]
    cli("randomize thompson P-3 --site main")
    cli("audit thompson", status=1)
    cli(f"audit thompson --fingerprint {third}")


@pytest.mark.usefixtures("receipts")
def test_a_restored_backup_is_halted_until_the_lost_assignments_are_back(cli):
    cli("backup b.db")
    assert "exists" in cli.refusal("backup b.db")
    lost = cli.json("randomize thompson P-3 --site main")
    head = f"{cli.events('thompson')}:{lost['receipt']}"
    cli.refusal("db restore b.db")
    (HOME / "ledger.db").unlink()
    cli("db restore b.db")
    cli("db upgrade")
    assert head in cli.refusal("randomize thompson P-3 --site main")
    for command in ("trial show", "status"):
        assert ["State", "halted"] in map(str.split, cli(f"{command} thompson").out.splitlines())
    words = f"trial recover thompson --abandoned {head} --reason disk"
    assert "--incomplete" in cli.refusal(words)
    Path("lost.csv").write_text(f"who,site,arm,randomized_at\nP-3,main,{lost['arm']},{lost['randomized_at']}\n")
    assert "1 assignment re-entered" in cli(f"{words} --lost lost.csv --column participant=who").out
    assert cli.json("randomize thompson P-3 --site main")["arm"] == lost["arm"]
    assert cli.json("audit thompson")["manual"] == 1


@pytest.mark.usefixtures("receipts")
def test_a_backup_moves_a_trial_to_postgres(cli, postgres_url, monkeypatch):
    cli("backup b.db")
    monkeypatch.setenv("EQUIPOISE_DATABASE_URL", postgres_url)
    monkeypatch.setenv("EQUIPOISE_HOME", "moved")
    cli("db restore b.db")
    shutil.copy(HOME / "key", "moved")
    cli("trial recover thompson --abandoned unknown --incomplete --reason moved")
    cli("randomize thompson P-3 --site main")
    assert cli.json("audit thompson")["decisions"] == 3
    assert not Path("moved/ledger.db").exists()


@pytest.mark.usefixtures("receipts")
def test_a_checkpoint_goes_to_the_webhook_with_no_daemon(cli):
    heard = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            heard.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        (HOME / "settings.toml").write_text(f'[[alerts.unblinded]]\nwebhook = "http://127.0.0.1:{server.server_port}"')
        signed = cli.json("checkpoint thompson")
        cli("alerts test")
        server.shutdown()
    assert [(alert["kind"], alert.get("checkpoint")) for alert in heard] == [("checkpoint", signed), ("test", None)]
    cli("alerts test", status=1)
    assert cli.json("alerts send") == []
    assert "stay queued" in cli("checkpoint thompson").err


def test_validate_writes_its_report_and_needs_no_home(cli):
    assert cli(f"validate {EXAMPLES / 'thompson.toml'} --report validation.html").out.startswith("PASSED.")
    assert "Validation passed" in Path("validation.html").read_text()
    assert not HOME.exists()


def test_a_regression_is_exported_for_stan(cli):
    model = "model = { intercept = { mean = 0, sd = 2 }, effect = { mean = 0, sd = 1 } }"
    Path("design.toml").write_text(re.sub("prior = .*", model, (EXAMPLES / "thompson.toml").read_text()))
    cli("init")
    cli("trial start design.toml")
    assert cli.json("export thompson --stan model")["events"] == 1
    assert sorted(path.name for path in Path("model").iterdir()) == ["data.json", "model.stan"]
