"""Random commands, amendments, waits and restarts, against a naive model and the independent verifier."""

import shutil
import tempfile
from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis import seed as seeded
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

import equipoise
from equipoise.design import checked_design
from equipoise.errors import CannotRandomize, Conflict, NotFound
from equipoise.service.nightly.state_digests import encoded_parts
from tests.designs import KINDS, VALUES, kind_of_design
from tests.trials import Clock, assert_sound, csv, rebuilt

PEOPLE = st.integers(1, 40).map("P{}".format)
WAITS = {"response": 2, "change": 0, "grade": 1}


class History(RuleBasedStateMachine):
    """The model is `people`: what each was told, and what has been recorded of them since."""

    def __init__(self, kind, blank_home):
        super().__init__()
        self.folder = Path(tempfile.mkdtemp())
        shutil.copytree(blank_home, self.folder / "home")
        self.clock, self.kind = Clock(), kind
        self.home = equipoise.open_home(self.folder / "home", clock=self.clock)
        self.trial = self.home.start_trial(kind_of_design(kind))
        self.people, self.paused, self.closed, self.first_replay = {}, False, False, None
        if kind == "blocks":
            places = [(arm, site) for arm in "ABC" for site in ("main", "york") for _ in range(25)]
            self.trial.import_kits(csv(("code", "arm", "site"), *((f"K{i}", *p) for i, p in enumerate(places))))

    def teardown(self):
        try:
            assert_sound(self.home, self.trial)
            log = self.home.log(self.kind)
            with log.current(), log.cached() as warm:
                assert encoded_parts(warm, self.clock()) == encoded_parts(rebuilt(log), self.clock())
            if self.first_replay:
                assert self.trial.replay(self.first_replay.participant) == self.first_replay
        finally:
            self.home.close()
            shutil.rmtree(self.folder)

    @rule(
        people=st.lists(PEOPLE, min_size=1, max_size=5),
        york=st.booleans(),
        restricted=st.booleans(),
        level=st.integers(0, 3),
    )
    def randomize(self, people, york, restricted, level):
        details = {"site": "york" if york else "main", "eligible": ["A", "B"] if restricted else None}
        for participant in people:
            strata, known = {"sex": "fm"[len(participant) % 2]}, self.people.get(participant)
            if known and known["details"] != details:
                with pytest.raises(Conflict, match="other details"):
                    self.trial.randomize(participant, strata=strata, **details)
            elif known:
                assert self.trial.randomize(participant, strata=strata, **details) == known["answer"]
            else:
                self._draw(participant, strata, details)
                if level < 3 and participant in self.people:
                    for name in VALUES:
                        self.record(participant, name, level, None)

    def _draw(self, participant, strata, details):
        try:
            answer = self.trial.randomize(participant, strata=strata, **details)
        except CannotRandomize:
            status = self.trial.status()
            offered = [name for name, arm in status.arms.items() if arm.open and name in (details["eligible"] or name)]
            assert status.phase != "recruiting" or len(offered) < 2 or self.kind == "blocks"
            return
        assert not (self.paused or self.closed)
        replay = self.trial.replay(participant)
        assert replay.verified
        assert replay.arm in (details["eligible"] or replay.arm)
        self.first_replay = self.first_replay or replay
        self.people[participant] = {
            "answer": answer,
            "details": details,
            "arm": replay.arm,
            "at": self.clock(),
            "values": {},
            "counts": True,
        }

    @rule(
        participant=PEOPLE,
        name=st.sampled_from(list(VALUES)),
        level=st.integers(0, 3),
        reason=st.sampled_from([None, "Checked"]),
    )
    def record(self, participant, name, level, reason):
        value, known = [*VALUES[name], "UNK"][level], self.people.get(participant)
        differs = known and known["values"].get(name) != value
        if not known or (differs and (self.closed or (name in known["values"] and not reason))):
            with pytest.raises(Conflict if known else NotFound):
                self.trial.record_outcomes(participant, {name: value}, reason)
        else:
            assert bool(self.trial.record_outcomes(participant, {name: value}, reason).changes) == differs
            known["values"][name] = value

    @rule(index=st.integers(0, 39), what=st.sampled_from(["retract", "withdraw", "duplicate", "unflag", "manual"]))
    def amend_record(self, index, what):
        counting = [participant for participant, known in self.people.items() if known["counts"]]
        if self.closed or len(counting) < 2:
            return
        participant = counting[1 + index % (len(counting) - 1)]
        if what == "retract":
            self.trial.retract_outcomes(participant, ["response"], "Wrong form")
            self.people[participant]["values"].pop("response", None)
        elif what == "withdraw":
            self.trial.withdraw(participant, "Moved")
        elif what == "unflag":
            for participant, known in self.people.items():
                self.trial.lift_flag(participant, "duplicate", "Twins")
                known["counts"] = True
        elif what == "manual" and self.kind != "blocks":
            participant, at = f"M{len(self.people)}", max(self.clock() - timedelta(hours=index), Clock().now)
            self.trial.enter_manual(participant, "york", "B", strata={"sex": "f"}, randomized_at=at, reason="Outage")
            self.people[participant] = {"arm": "B", "at": at, "values": {}, "counts": True}
        else:
            self.trial.mark_duplicate(participant, counting[0], "Same person")
            self.people[participant]["counts"] = False

    @rule(hours=st.sampled_from([1, 24, 30, 48, 500]))
    def wait(self, hours):
        self.clock.advance(hours=hours)

    @rule()
    def restart(self):
        self.home.close()
        self.home = equipoise.open_home(self.folder / "home", clock=self.clock)
        self.trial = self.home.trial(self.kind)

    @rule(what=st.sampled_from(["size", "prior", "arm", "close arm"]))
    def amend(self, what):
        document = self.trial.design().document()
        allocation = document["allocation"]
        if what == "size":
            document["max_participants"] += 3
        elif what == "prior":
            document["outcomes"]["response"]["prior"]["alpha"] += 1
        elif what == "arm" and "D" not in document["arms"]:
            document["arms"].append("D")
            allocation.get("ratio", []).append(4)
            if isinstance(allocation.get("min_share"), dict):
                allocation["min_share"]["D"] = 0.05
            if "block_sizes" in allocation:
                allocation["block_sizes"] = [8]
        with suppress(Conflict):
            self.trial.amend(checked_design(document), close_arms=["C"] * (what == "close arm"), reason="The protocol")
            assert not self.closed

    @rule(
        what=st.sampled_from(["pause", "resume", "resume", "look", "accept", "overrule", "upload", "close", "reopen"])
    )
    def steer(self, what):
        status = self.trial.status()
        waiting = [verdict.id for verdict in status.verdicts if verdict.fate == "waiting"]
        if what == "pause" and status.phase == "recruiting":
            self.paused = bool(self.trial.pause("A break").changes)
        elif what == "resume" and self.paused and not self.closed:
            self.paused = not self.trial.resume("Again").changes
        elif what == "look" and not self.closed:
            self.trial.look("Curious")
        elif what in ("accept", "overrule") and waiting:
            self.trial.decide(waiting[0], accept=what == "accept", reason="Minuted")
        elif what == "upload" and self.kind == "external" and not self.closed:
            rows = [
                [(row % 9 * 7 + arm * status.seq) % 11 / 11 + row / 1e5 for arm in range(len(status.arms))]
                for row in range(200)
            ]
            self.trial.import_draws(csv([f"{arm}.response" for arm in status.arms], *rows))
        elif what == "close" and len(self.people) > 8 and not self.closed:
            self.trial.close("Time is up")
            self.closed = True
        elif what == "reopen" and self.closed:
            self.trial.reopen("A late form")
            self.closed = self.paused = False

    @invariant()
    def the_status_is_the_models(self):
        status = self.trial.status()
        assert (status.phase == "closed") == self.closed
        counting = [known for known in self.people.values() if known["counts"]]
        assert status.participants == len(counting)
        for name, arms in {status.target: status.arms, **status.others}.items():
            for arm, summary in arms.items() if name in WAITS and not self.closed else ():
                own = [known for known in counting if known["arm"] == arm]
                excluded = (None, "UNK") if name == "change" else (None,)
                passed = [k for k in own if not WAITS[name] or k["at"] + timedelta(WAITS[name]) <= self.clock()]
                assert summary.randomized == len(own)
                assert summary.pending == sum(name not in known["values"] for known in own)
                assert summary.observed == sum(known["values"].get(name) not in excluded for known in passed)


@pytest.fixture(scope="module")
def blank_home(tmp_path_factory):
    with equipoise.open_home(tmp_path_factory.mktemp("blank")) as home:
        return home.path


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("examples", [3, pytest.param(60, marks=pytest.mark.campaign)])
def test_any_history_matches_the_model_and_audits_clean(blank_home, kind, examples):
    chosen = settings(
        max_examples=examples,
        stateful_step_count=50,
        deadline=None,
        database=None,
        phases=["generate"],  # tickets differ from run to run, so a failure cannot be shrunk
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seeded(examples)(lambda: History(kind, blank_home)), settings=chosen)
