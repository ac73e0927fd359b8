"""Checkpoints cover the access log, the accounts and the sign-ins, and a bundle carries its trial's accounts."""

import json

import pytest

import equipoise
from equipoise.audit.bundle import audit_bundle
from equipoise.audit.seals import Anchors
from equipoise.ledger.chain import next_hash, origin
from equipoise.service.accounts import Accounts
from equipoise.service.permissions import Grant
from equipoise.service.store import backups
from tests.bundles import as_lines, exported, packed, parsed, with_manifest
from tests.trials import behind_the_guards, design, run


@pytest.fixture
def trial(home):
    home.start_trial(design(id="other"))
    trial, accounts = home.start_trial(design()), Accounts(home)
    accounts.add_user(home.owner, "nurse", [Grant("site", "thompson", ("main",))], password="a long password")
    accounts.add_user(home.owner, "stranger", [Grant("statistician", "other")])
    accounts.add_user(home.owner, "latecomer", [Grant("coordinator", "other")], full_name="A late arrival")
    run(trial, 2)
    trial.status()
    return trial


def history(files):
    events = (json.loads(line["body"])["data"] for line in parsed(files["accounts.jsonl"]))
    return [(data["account"], data["type"], data.get("trial")) for data in events]


def test_a_bundle_holds_this_trials_accounts_and_no_others(home, trial, tmp_path):
    kept, before = trial.checkpoint(), history(exported(trial))
    assert {account for account, *_ in before} == {"nurse"}
    Accounts(home).grant(home.owner, "latecomer", Grant("auditor", "thompson"))
    files = exported(trial)
    joined = [("latecomer", "AccountAdded", None), ("latecomer", "RoleGranted", "thompson")]
    assert history(files) == before + joined
    assert audit_bundle(packed(tmp_path, files), Anchors(kept=[kept])).findings == []
    assert "A late arrival" in trial.audit_report()[1]


@pytest.mark.parametrize(
    ("stream", "title"), [("access/thompson", "access log"), ("system", "system log"), ("sign-ins", "log of sign-ins")]
)
def test_a_stream_that_was_cut_short_contradicts_the_checkpoint(home, trial, stream, title):
    with home.ledger.writing("sign-ins") as transaction:
        transaction.append(transaction.head, ["{}"])
    trial.checkpoint()
    last = home.ledger.head(stream).seq
    behind_the_guards(home.path / "ledger.db", "DELETE FROM events WHERE stream = ? AND seq = ?", (stream, last))
    (finding,) = trial.audit().findings
    assert (finding.kind, title in finding.message) == ("stream", True)


def test_a_history_that_was_rewritten_with_fresh_hashes_contradicts_the_checkpoint(trial, tmp_path):
    files, (_, digest), lines = exported(trial), origin("accounts/thompson"), []
    for line in parsed(files["accounts.jsonl"]):
        body = line["body"].replace('"site"', '"auditor"')
        lines.append(line | {"body": body, "hash": (digest := next_hash(digest, body))})
    forged = with_manifest(files, accounts_head=digest) | {"accounts.jsonl": as_lines(lines)}
    assert [finding.kind for finding in audit_bundle(packed(tmp_path, forged)).findings] == ["stream"]


def test_a_bundle_cannot_shed_its_accounts_by_passing_for_format_1(trial, tmp_path):
    forged = with_manifest(exported(trial), version=1, accounts=None, accounts_head=None) | {"accounts.jsonl": None}
    assert [finding.kind for finding in audit_bundle(packed(tmp_path, forged)).findings] == ["stream"]


def test_an_empty_file_among_the_checkpoints_stops_no_audit_or_export(home, trial, tmp_path):
    trial.checkpoint()
    (home.checkpoint_folder(trial.id) / "empty.json").touch()
    audit = trial.audit()
    assert (audit.ok, audit.checkpoints, "empty.json" in audit.warnings[0].message) == (True, 1, True)
    assert "empty.json" in trial.export_bundle(tmp_path / "trial.zip").notes[0]
    assert trial.export_csv(tmp_path / "trial.csv").participants == 2


@pytest.mark.parametrize("closed", [False, True])
def test_a_restore_excuses_the_reads_that_it_lost_and_no_later_ones(home, trial, tmp_path, clock, closed):
    if closed:
        trial.close("Enough")
    copy = backups.backup(home, tmp_path / "backup.db")
    trial.status()
    trial.checkpoint()
    backups.restore(copy, url := f"sqlite:///{tmp_path / 'restored.db'}")
    with equipoise.open_home(home.path, database_url=url, clock=clock) as restored:
        trial = restored.trial("thompson")
        trial.recover(f"900:{'ab' * 32}:2", "A disk failed")
        assert trial.audit().ok
        trial.checkpoint()
        last = restored.ledger.head("access/thompson").seq
        cut = "DELETE FROM events WHERE stream = 'access/thompson' AND seq = ?"
        behind_the_guards(tmp_path / "restored.db", cut, (last,))
        clock.advance(minutes=1)
        assert [finding.kind for finding in trial.audit().findings] == ["stream"]
