"""The example trial, connected to the example project on a stand-in."""

import tomllib

from equipoise.design import checked_design
from equipoise.service.connectors import redcap
from tests.service.connectors.stand_in import StandIn, read_dictionary
from tests.trials import EXAMPLES, csv, merged

EXAMPLE = EXAMPLES / "redcap"
BASELINE, DAY_7, DAY_28 = "baseline_arm_1", "day_7_arm_1", "day_28_arm_1"


def example_server(clock):
    events = {BASELINE: ["enrolment", "allocation"], DAY_7: ["follow_up"], DAY_28: ["follow_up", "pain_diary"]}
    metadata = read_dictionary(EXAMPLE / "dictionary.csv")
    return StandIn(metadata, events, [(DAY_28, "pain_diary")], {"leeds": 101, "york": 102}, clock)


def example_mapping(server, **changes):
    return merged(tomllib.loads((EXAMPLE / "mapping.toml").read_text()), {"url": server.url, **changes})


def example_design(**changes):
    return checked_design(merged(tomllib.loads((EXAMPLE / "design.toml").read_text()), changes))


def stock(trial, each=12):
    shelves = [(arm, site) for arm in ("placebo", "active") for site in ("Leeds", "York")] * each
    trial.import_kits(csv(("code", "arm", "site"), *[(f"K{1000 + n}", *shelf) for n, shelf in enumerate(shelves)]))


class Study:
    def __init__(self, home, server, design=None, **mapping):
        self.home, self.server = home, server
        self.trial = home.start_trial(design or example_design())
        if self.trial.overview().masking == "kit":
            stock(self.trial)
        redcap.connect(home, self.trial.id, example_mapping(server, **mapping))

    def enrol(self, name, group="leeds", **values):
        self.server.save(name, "enrolment", BASELINE, group=group, **{"severity": 1, "randomize": 1, **values})

    def follow_up(self, name, response, event=DAY_28, **more):
        self.server.save(name, "follow_up", event, response=response, **more)

    def poll(self):
        redcap.poll(self.home, self.trial.id)
        return self.problems()

    def reconcile(self):
        redcap.reconcile(self.home, self.trial.id)
        return self.problems()

    def status(self):
        return redcap.status(self.home, self.trial.id)

    def problems(self):
        return sorted((problem.record, problem.kind) for problem in self.status().problems)

    def randomized(self):
        return sorted(each.participant for each in self.trial.participants(limit=1000).participants)

    def answer(self, name):
        return tuple(self.server.value(name, f"equipoise_{part}") for part in ("assignment", "receipt", "message"))

    def is_answered(self, name):
        given = self.trial.assignment(name)
        return self.answer(name) == (given.kit or given.number or given.arm, given.receipt, "Randomized.")

    def outcome(self, name, outcome="response"):
        entry = self.trial.participant(name).outcomes[outcome]
        return entry.value if entry.state == "recorded" else entry.state
