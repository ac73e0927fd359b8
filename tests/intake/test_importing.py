"""Files through a trial: previews, their plans, and what is passed over."""

import pytest

from equipoise.errors import Conflict, Forbidden, Refused
from equipoise.service.operations.importing import KitTotal
from equipoise.service.permissions import Caller, Grant
from equipoise.trial import events as ev
from tests.daemon.serving import answer, in_process
from tests.intake.files import DESIGN, design_with
from tests.trials import assert_sound, csv, records


@pytest.mark.parametrize("count", [300, 1200], ids=["under the lock", "on a copy"])
def test_a_change_after_the_preview_refuses_the_upload_however_far_down_it_is(home, count):
    trial = home.start_trial(design_with(max_participants=2000))
    trial.import_history(csv(("participant", "arm", "change"), *[(f"P{n}", "A", 1) for n in range(count)]))
    file, last = csv(("participant", "change"), *[(f"P{n}", 2) for n in range(count)]), f"P{count - 1}"
    preview = trial.import_outcomes(file, dry_run=True)
    page = trial.import_outcomes(file, dry_run=True, preview_offset=count - 1)
    assert (preview.values, preview.corrections, len(preview.preview)) == (count, count, 200)
    assert ([change.participant for change in page.preview], page.plan) == ([last], preview.plan)

    trial.record_outcomes(last, {"change": 3}, "Query")
    with pytest.raises(Conflict, match="changed since the preview"):
        trial.import_outcomes(file, reason="Cleaning", plan=preview.plan)
    assert trial.participant(last).outcomes["change"].value == 3
    plan = trial.import_outcomes(file, dry_run=True).plan
    assert trial.import_outcomes(file, reason="Cleaning", plan=plan).changes == {"OutcomesRecorded": count}
    assert trial.import_outcomes(file, reason="Cleaning", plan=plan).changes == {}


def test_a_screened_record_is_passed_over_and_a_reason_goes_only_on_corrections(home):
    trial = home.start_trial(DESIGN)
    history = b"participant,arm,response\n1,A,1\n2,B,\n"
    trial.import_history(history, plan=trial.import_history(history, dry_run=True).plan)
    with pytest.raises(Refused, match=r"line 2: Unknown participant '9'.*--where"):
        trial.import_outcomes(b"participant,response\n9,1\n")
    trial.import_outcomes(b"participant,response,change\n1,0,5\n2,1,\n9,,\n", reason="Query 7")
    stored = [ev.decode(body).data for _, body, _ in records(home, trial)[-3:]]
    assert [(each.participant, each.values, each.reason) for each in stored] == [
        ("1", {"change": 5}, None),
        ("1", {"response": 0}, "Query 7"),
        ("2", {"response": 1}, None),
    ]
    assert_sound(home, trial)


def test_a_kit_preview_counts_the_new_kits(home):
    trial = home.start_trial(design_with(masking="kit"))
    trial.import_kits(b"code,arm\n0041,A\n")
    preview = trial.import_kits(b"code,arm\n0041,A\n0042,B\n0043,B\n0044,A\n", dry_run=True)
    assert preview.kits == [KitTotal("main", "A", 1), KitTotal("main", "B", 2)]
    with pytest.raises(Refused, match="0041"):
        trial.import_kits(b"code,arm\n41,A\n")


def test_covariates_and_times_to_event_are_read_from_history_and_later_files(home):
    model = {"intercept": {"mean": -5, "sd": 2}, "effect": {"mean": 0, "sd": 1}, "adjust": {"age": 0.5}}
    death = {"type": "time_to_event", "better": "higher", "follow_up_days": 90, "assess_every_days": 30, "model": model}
    age = {"unit": "years", "range": [18, 110], "centre": 70, "scale": 10}
    fixed = {"rule": "fixed", "ratio": [1, 1]}
    design = design_with(outcomes={"death": death}, covariates={"age": age}, allocation=fixed)
    trial = home.start_trial(design)
    trial.import_history(b"participant;arm;Age;death;Death days\n1;A;71,5;0;30\n2;B;NA;;\n")
    later = b"participant,visit,age,death,death_days\n1,Month 2,,0,60\n1,Month 3,,1,75\n2,Month 1,64,,\n"
    preview = trial.import_outcomes(later, dry_run=True)
    assert (preview.corrections, preview.values) == (0, 3)
    trial.import_outcomes(later)
    with home.log(trial.id).current() as state:
        found = [(dict(each.covariates), each.values) for each in state.roster]
    assert found == [({"age": 71.5}, {"death": 1, "death_days": 75}), ({"age": 64}, {})]


def test_draws_that_end_the_trial_are_previewed_signed_and_logged_with_their_model(home, tmp_path):
    rule = {
        "rule": "best",
        "target": "response",
        "posterior": "external",
        "burn_in": 0,
        "min_share": 0,
        "binding": True,
    }
    win = {"when": "best", "above": 0.975, "then": "win"}
    trial = home.start_trial(design_with(allocation=rule, stopping=[win]))
    statistician = Caller("ann", "python", (Grant("statistician", trial.id),))
    unsigned, signed = (home.trial(trial.id, caller) for caller in (statistician, statistician.signing("Ann")))
    even, decisive = (csv(("A.response", "B.response"), *[(n / 400, b) for n in range(200)]) for b in (0.25, 0.9))
    assert unsigned.import_draws(even).changes == {"DrawsUploaded": 1}
    assert unsigned.import_draws(even, dry_run=True).changes == {}

    stale = unsigned.import_draws(decisive, dry_run=True)
    assert (stale.consequences.wins, stale.consequences.ends_recruitment, stale.needs_signature) == (["B"], True, True)
    with pytest.raises(Forbidden, match="signed"):
        unsigned.import_draws(decisive)
    with pytest.raises(Refused, match="SHA-256"):
        signed.import_draws(decisive, model_file="model.stan")
    trial.end_recruitment("Funding")
    with pytest.raises(Conflict, match="changed since the preview"):
        signed.import_draws(decisive, plan=stale.plan)

    (tmp_path / "model.stan").write_bytes(b"abc")
    plan = signed.import_draws(decisive, dry_run=True).plan
    signed.import_draws(decisive, model_file=tmp_path / "model.stan", software="Stan", diagnostics="Sound", plan=plan)
    upload, look = (ev.decode(body) for _, body, _ in records(home, trial)[-2:])
    sha256_of_abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    assert (upload.data.model_file, upload.data.software) == (f"model.stan {sha256_of_abc}", "Stan")
    assert (look.actor.signature.name, look.data.verdicts[0].arms) == ("Ann", ["B"])
    assert_sound(home, trial)


def test_the_api_takes_where_a_page_of_the_preview_and_its_plan(home):
    with in_process(home) as api:
        trial = api.start("open")
        trial.import_history(b"participant,site,arm,stage\n1,leeds,zanubrel,1\n2,leeds,zanubrel,1\n")
        file = b"participant,visit,response\n1,early,0\n1,late,1\n2,late,0\n"

        def upload(**query):
            return api.request("coordinator", "POST", "imports/outcomes", params=query, content=file)

        assert answer(upload(), 422)["field"] == "where"
        preview = answer(upload(where="visit=late", dry_run=True, preview_offset=1))
        assert (preview["values"], [change["participant"] for change in preview["preview"]]) == (2, ["2"])
        assert answer(upload(where="visit=early", plan=preview["plan"]), 409)["code"] == "stale"
        assert answer(upload(where="visit=late", plan=preview["plan"]))["changes"] == {"OutcomesRecorded": 2}
