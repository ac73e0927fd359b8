"""What each released format stored still opens, verifies and replays, and its trials can go on."""

import json
import shutil
from datetime import UTC, datetime
from pathlib import Path

import pytest

import equipoise
from equipoise.audit.bundle import audit_bundle
from equipoise.design import checked_design
from equipoise.service.accounts import Accounts
from equipoise.service.home import upgrade_database
from equipoise.service.store.backups import restore
from tests.golden.write import PASSWORD
from tests.trials import Clock, assert_sound, csv, records

FORMATS = sorted(Path(__file__).parent.glob("format-*"))
LATER = datetime(2027, 9, 1, tzinfo=UTC)


@pytest.fixture(params=FORMATS, ids=lambda folder: folder.name)
def folder(request):
    return request.param


@pytest.fixture
def expected(folder):
    return json.loads((folder / "expected.json").read_text())


@pytest.fixture
def old_home(folder, tmp_path, database_url):
    """On PostgreSQL, the rows are copied under the schema of their own time, and then upgraded."""
    shutil.copytree(folder / "home", tmp_path / "home")
    stored = (tmp_path / "home" / "ledger.db").rename(tmp_path / "ledger.db")
    if database_url.startswith("postgresql"):
        restore(stored, database_url)
    upgrade_database(tmp_path / "home", database_url=database_url)
    with equipoise.open_home(tmp_path / "home", database_url=database_url, clock=Clock(LATER)) as home:
        yield home


def assert_passes(home, trial):
    """The reference verifier knows no regression models."""
    if not any(outcome.model for outcome in trial.design().outcomes.values()):
        return assert_sound(home, trial)
    audit = trial.audit()
    assert audit.findings == []
    return audit


def assert_replays_as_it_did(trial, decisions):
    for participant, decision in decisions.items():
        replay = trial.replay(participant)
        assert " ".join(map(str, [replay.arm, *replay.weights.values()])) == decision
        assert replay.verified == (replay.source == "drawn")


def test_every_bundle_audits_clean(folder, expected):
    for trial_id, then in expected.items():
        audit = audit_bundle(folder / f"{trial_id}.bundle.zip")
        assert (audit.findings, audit.head, audit.unsealed) == ([], then["head"], 0)


def test_every_trial_audits_clean_and_replays_as_it_did(old_home, expected):
    assert old_home.trial_ids() == sorted(expected)
    for trial_id, then in expected.items():
        trial = old_home.trial(trial_id)
        audit = assert_passes(old_home, trial)
        assert (audit.head, audit.unsealed) == (then["head"], 0)
        assert_replays_as_it_did(trial, then["decisions"])


def test_every_trial_goes_on_to_its_close_and_a_clean_audit(old_home, expected, tmp_path):
    drawn = 0
    for trial_id, then in expected.items():
        trial = old_home.trial(trial_id)
        before = records(old_home, trial)
        if trial.overview().phase == "closed":
            trial.reopen("A late form")
        if trial.design().masking == "kit":  # a recovery may have left the old stock in doubt
            fresh = [(f"new-{arm}{number}", arm, "york") for arm in "ABC" for number in range(4)]
            trial.import_kits(csv(("code", "arm", "site"), *fresh))
            trial.count_kits("york", [code for code, *_ in fresh])
        drawn += recruit_one(trial, "new-1")
        trial.amend(reason="A new protocol", documents={"protocol.pdf": "cd" * 32})
        trial.amend(enlarged(trial.design().document()), reason="More are needed")
        if trial.design().allocation.posterior:
            draws = [(0.3 + i / 1e4, 0.7 - i / 1e4, 0.2 + i / 9e3) for i in range(4000)]
            trial.import_draws(csv(("A.response", "B.response", "C.response"), *draws))
        drawn += recruit_one(trial, "new-2")
        trial.close("Time is up")

        audit = assert_passes(old_home, trial)
        assert records(old_home, trial)[: len(before)] == before
        assert_replays_as_it_did(trial, dict(list(then["decisions"].items())[:2]))
        trial.export_bundle(tmp_path / "bundle.zip")
        bundled = audit_bundle(tmp_path / "bundle.zip")
        assert (bundled.findings, bundled.head, trial.overview().phase) == ([], audit.head, "closed")
    assert drawn >= len(expected)


def enlarged(document):
    """A new design must say how many arms a `stop` needs, which format 1 left unsaid."""
    rules = [{"needs": "any"} | rule if rule["then"] == "stop" else rule for rule in document["stopping"]]
    return checked_design(document | {"max_participants": 60, "stopping": rules})


def recruit_one(trial, participant):
    """Returns False if a verdict or the trial's close had ended recruitment."""
    if trial.overview().phase != "recruiting":
        return False
    trial.randomize(participant, site="york", strata={"sex": "f"})
    trial.record_outcomes(participant, {"response": 1, "change": 0.5, "grade": "fair"})
    assert trial.replay(participant).verified
    return True


def test_an_account_still_signs_in_and_randomizes(old_home):
    accounts = Accounts(old_home)
    nurse = accounts.session(accounts.sign_in("nurse-york", PASSWORD))
    assert old_home.trial("fixed", nurse).randomize("new", site="york", strata={"sex": "f"}).arm in "ABC"
    assert_sound(old_home, old_home.trial("fixed"))
