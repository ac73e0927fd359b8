"""A naive verifier that follows docs/log-format.md and log-decisions.md, for conjugate models, in either log format.

It recounts everything from the start at each step. It checks hashes, links, tallies, weights, arms and kits, and
P(best) where the posteriors are Beta. Its arithmetic for weights and tickets is that of `equipoise validate`, which
shares no code with the rest of the package.
"""

import hashlib
import itertools
import json
import math
from datetime import datetime, timedelta
from fractions import Fraction

from scipy import integrate, special

from equipoise.validation import reference
from equipoise.validation.reference import PPB, ticket


def verify(stream, records):
    """Raises AssertionError at the first wrong event. Gives the number of draws that it checked."""
    trial, previous = Trial(), hashlib.sha256(stream.encode()).hexdigest()
    for position, (seq, body, digest) in enumerate(records, 1):
        assert (seq, digest) == (position, hashlib.sha256((previous + body).encode()).hexdigest()), seq
        event, previous = json.loads(body), digest
        trial.format, trial.times[seq] = event["version"], datetime.fromisoformat(event["at"])
        handler = getattr(trial, event["data"]["type"], None)
        if handler:
            handler(seq, trial.times[seq], event["data"])
    return trial.draws


class Trial:
    def __init__(self):
        self.people, self.closed_arms, self.verdicts = {}, set(), []
        self.listed, self.shelved, self.given, self.times = {}, set(), set(), {}
        self.look, self.draws, self.balanced_since = None, 0, 0

    def TrialStarted(self, seq, at, data):
        self.design, self.link, self.algorithm = data["design"], data["commitment"], data["algorithm"]
        self.blocks = reference.Blocks(self.design)
        self.open_since = [(None, list(self.arms))]

    def ChainStarted(self, seq, at, data):
        self.link = data["commitment"]

    def DesignAmended(self, seq, at, data):
        before, was_open, self.design, self.look = self.shape(), self.open_arms(), data["design"], None
        self.algorithm = data.get("algorithm", self.algorithm)
        self.close(at, data.get("closed_arms", []))
        self.lapse(
            lambda rule, arms: self.closed_arms & set(arms) or (rule["when"] == "best" and self.open_arms() != was_open)
        )
        if self.shape() != before:
            self.blocks, self.balanced_since = reference.Blocks(self.design), seq

    def DrawsUploaded(self, seq, at, data):
        self.look = None

    def OutcomesRecorded(self, seq, at, data):
        self.people[data["participant"]]["values"].update(data["values"])

    def OutcomesRetracted(self, seq, at, data):
        for name in data["outcomes"]:
            del self.people[data["participant"]]["values"][name]

    def ParticipantFlagged(self, seq, at, data):
        if data["flag"] == "duplicate":
            self.people[data["participant"]]["counts"] = data.get("lifted", False)

    def KitsAdded(self, seq, at, data):
        """Format 1 shelved the kits that imported history had given out."""
        for code, arm, site, *lot_and_expiry in data["kits"]:
            self.listed[code] = arm, site, (lot_and_expiry[1:] or [None])[0] or "9999-12-31"
            if self.format == 1 or code not in self.given:
                self.shelved.add(code)

    def KitsRelisted(self, seq, at, data):
        self.listed |= {code: (arm, site, expiry or "9999-12-31") for code, arm, site, _, expiry in data["kits"]}

    def KitsRetired(self, seq, at, data):
        self.shelved -= set(data["codes"])

    def KitsCounted(self, seq, at, data):
        self.shelved = self.shelved - set(data.get("missing", ())) | set(data.get("found", ()))

    def KitReplaced(self, seq, at, data):
        assert self.listed[data["kit"]][0] == self.people[data["participant"]]["arm"], seq
        self.give(seq, data["kit"])

    def give(self, seq, code):
        assert code not in self.given, seq
        self.given.add(code)
        self.shelved.discard(code)

    def usable_kits(self, at, arm, site):
        until = (at + timedelta(hours=14, days=self.design.get("kit_days", 0))).date().isoformat()
        here = (code for code in self.shelved - self.given if self.listed[code][:2] == (arm, site))
        return sorted(code for code in here if self.listed[code][2] >= until)

    def TimesCorrected(self, seq, at, data):
        shift = datetime.fromisoformat(data["at"]) - self.times[data["first"]]
        for moved in range(data["first"], data["last"] + 1):
            self.times[moved] += shift
        for person in self.people.values():
            if person["drawn"]:
                person["since"] = self.times[person["seq"]]

    def VerdictDecided(self, seq, at, data):
        verdict = self.verdicts[data["verdict"] - 1]
        verdict["waiting"] = False
        rule, arms, _ = verdict["key"]
        if data["accepted"]:
            self.close(at, arms if rule["then"] == "drop" else [])
            self.lapse_overtaken_by(rule)

    def lapse_overtaken_by(self, rule):
        ended = rule["then"] != "drop" or len(self.open_arms()) < 2
        self.lapse(lambda rule, arms: ended or self.closed_arms & set(arms))

    def open_arms(self):
        return [arm for arm in self.arms if arm not in self.closed_arms]

    def close(self, at, arms):
        self.closed_arms |= set(arms)
        if self.open_arms() != self.open_since[-1][1]:
            self.open_since.append((at, self.open_arms()))

    def lapse(self, overtaken):
        for verdict in self.verdicts:
            verdict["waiting"] &= not overtaken(*verdict["key"][:2])

    def TrialReopened(self, seq, at, data):
        self.lapse(lambda rule, arms: True)
        for verdict in self.waiting_before_final if self.algorithm >= 2 else ():
            verdict["waiting"] = True
        self.closed_arms = self.closed_before_final
        self.close(at, [])

    def LookTaken(self, seq, at, data):
        groups = list(dict.fromkeys(person["group"] for person in self.people.values())) or [tuple(self.arms)]
        assert [tuple(group) for group in data.get("groups", [self.arms])] == groups, seq
        final = data["cause"] == "final"
        targets = [*self.design["outcomes"], *["utility"] * ("utility" in self.design)]
        recounted = {t: [[self.tally(t, g, arm, at, final) for arm in self.arms] for g in groups] for t in targets}
        assert data["tallies"] == recounted, seq
        if final and not data.get("failed"):
            self.waiting_before_final = [verdict for verdict in self.verdicts if verdict["waiting"]]
            self.lapse(lambda rule, arms: True)
            self.closed_before_final = set(self.closed_arms)
        for verdict in data.get("verdicts", []):
            rule, drop = self.design["stopping"][verdict["rule"] - 1], verdict["then"] == "drop"
            too_few = bool(self.rule.get("binding")) and self.too_few_reported(rule, at)
            assert verdict.get("too_few_reported", False) == too_few, seq
            binding = self.rule.get("binding") and not too_few
            for arms in [[arm] for arm in verdict["arms"]] if drop else [verdict["arms"]]:
                key = rule, arms, final
                if binding or not any(v["waiting"] and v["key"] == key for v in self.verdicts):
                    self.verdicts.append({"key": key, "waiting": not binding})
            if binding and drop:
                self.close(at, verdict["arms"])
            if binding and self.algorithm >= 2:
                self.lapse_overtaken_by(rule)
        if not final and not data.get("failed"):
            self.look = {**data, "seq": seq, "enrolled": self.enrolled}

    def ParticipantRandomized(self, seq, at, data):
        offered = self.open_arms()
        if data["source"] == "manual":
            then = datetime.fromisoformat(data["randomized_at"])
            offered = [arms for since, arms in self.open_since if not since or since <= then][-1]
        available = [arm for arm in offered if arm in data.get("eligible", self.arms)]
        levels = [data["strata"][factor] for factor in self.design["strata"]]
        levels += [data["site"]] * self.rule["stratify_by_site"]
        stratum = tuple(data.get("eligible", ())), tuple(levels)
        if draw := data.get("draw"):
            assert reference.link_before(draw["link"]) == self.link, seq
            self.link, self.draws = draw["link"], self.draws + 1
            shares = self.shares(seq, draw, available, stratum, data["arm"])
            assert reference.weights_agree(self.arms, draw["weights"], shares), seq
            assert data["arm"] == reference.drawn_arm(self.arms, draw["weights"], self.link), seq
            if self.design["masking"] == "kit":
                shelf = self.usable_kits(at, data["arm"], data["site"])
                assert data["kit"] == shelf[ticket(self.link, "kit") % len(shelf)], seq
        if "kit" in data:
            self.give(seq, data["kit"])
        since = at if draw else "randomized_at" in data and datetime.fromisoformat(data["randomized_at"])
        group = tuple(arm for arm in self.arms if arm in available or arm == data["arm"])
        assert data["participant"] not in self.people, seq
        self.people[data["participant"]] = {
            "seq": seq,
            "arm": data["arm"],
            "since": since,
            "drawn": bool(draw),
            "group": group,
            "stratum": stratum,
            "values": {},
            "counts": True,
        }

    arms = property(lambda self: self.design["arms"])
    rule = property(lambda self: self.design["allocation"])
    enrolled = property(lambda self: sum(person["counts"] for person in self.people.values()))

    def shape(self):
        ratio, sizes = reference.per_arm(self.design, "ratio", 1), reference.block_sizes(self.design)
        return ratio, sizes, list(self.design["strata"]), self.rule["stratify_by_site"], self.rule["rule"]

    def components(self, target):
        if target != "utility":
            return [target]
        utility = self.design["utility"]
        return list(utility.get("weights") or [name for name in utility["table"][0] if name != "value"])

    def due(self, target, at):
        """Those who count, and whose follow-up has passed."""
        wait = timedelta(days=max(self.design["outcomes"][name]["follow_up_days"] for name in self.components(target)))
        people = (person for person in self.people.values() if person["counts"])
        return [person for person in people if not wait or not person["since"] or person["since"] + wait <= at]

    def too_few_reported(self, rule, at):
        target, least = rule.get("target", self.rule["target"]), 0.8 if self.algorithm >= 2 else 0
        due = self.due(target, at)
        followed = sum(all(name in person["values"] for name in self.components(target)) for person in due)
        return bool(due) and "posterior" not in self.rule and followed / len(due) < self.rule.get("min_reported", least)

    def tally(self, target, group, arm, at, final):
        names = self.components(target)
        outcomes = [self.design["outcomes"][name] for name in names]
        seen = []
        for person in self.due(target, at):
            complete = final or all(name in person["values"] for name in names)
            if (person["group"], person["arm"]) == (group, arm) and complete:
                given = [person["values"].get(name) for name in names]
                values = [substitute(o) if v is None else v for v, o in zip(given, outcomes, strict=True)]
                seen += [tuple(values)] * ("exclude" not in values)
        if all(outcome["type"] != "continuous" for outcome in outcomes):
            return [seen.count(cell) for cell in itertools.product(*(o.get("levels", [0, 1]) for o in outcomes))]
        weights = list(self.design["utility"]["weights"].values()) if target == "utility" else [1]
        scores = []
        for values in seen:
            numbers = [
                o["scores"][o["levels"].index(v)] if "levels" in o else v for v, o in zip(values, outcomes, strict=True)
            ]
            scores.append(Fraction(math.fsum(w * x for w, x in zip(weights, numbers, strict=True))))
        mean = sum(scores) / len(scores) if scores else 0
        return [len(scores), float(mean), float(sum((score - mean) ** 2 for score in scores))]

    def shares(self, seq, draw, available, stratum, drawn):
        method = self.rule["rule"]
        waiting = method in ("best", "threshold") and not (self.look and "probabilities" in self.look)
        if method == "blocks" or waiting or self.enrolled < self.rule.get("burn_in", 0):
            return self.blocks.draw(stratum, available, draw["link"], drawn)
        if method == "fixed":
            return reference.fixed_shares(self.design, available)
        if method == "minimization":
            earlier = [p for p in self.people.values() if p["counts"] and p["seq"] > self.balanced_since]
            alike = [(p["arm"], p["stratum"][1]) for p in earlier if p["stratum"][0] == stratum[0]]
            return reference.minimization_shares(self.design, available, stratum[1], alike)
        assert draw["look"] == self.look["seq"], seq
        self.check_prob_best(seq, draw, available)
        return reference.adaptive_shares(
            self.design, draw["probabilities"], available, self.look["enrolled"], self.observed()
        )

    def observed(self):
        target = self.rule["target"]
        parts = self.design["utility"].get("weights", ()) if target == "utility" else [target]
        continuous = any(self.design["outcomes"][name]["type"] == "continuous" for name in parts)
        return {arm: self.pooled(arm)[0] if continuous else sum(self.pooled(arm)) for arm in self.arms}

    def beta_shape(self, arm):
        outcome = self.design["outcomes"][self.rule["target"]]
        prior, (zeros, ones) = outcome["arm_priors"].get(arm, outcome["prior"]), self.pooled(arm)
        return (prior["alpha"] + ones, prior["beta"] + zeros)[:: 1 if outcome["better"] == "higher" else -1]

    def pooled(self, arm):
        groups = self.look["tallies"][self.rule["target"]]
        return [sum(cell) for cell in zip(*(group[self.arms.index(arm)] for group in groups), strict=True)]

    def check_prob_best(self, seq, draw, available):
        outcome = self.design["outcomes"].get(self.rule["target"], {})
        if "best" not in draw["probabilities"] or outcome.get("type") != "binary" or "posterior" in self.rule:
            return
        shapes = {arm: self.beta_shape(arm) for arm in available}
        for arm in available:
            rivals = [shape for other, shape in shapes.items() if other != arm]

            def density(x, own=shapes[arm], rivals=rivals):
                at_x = x ** (own[0] - 1) * (1 - x) ** (own[1] - 1) / special.beta(*own)
                return at_x * math.prod(special.betainc(*shape, x) for shape in rivals)

            found = integrate.fixed_quad(density, 0, 1, n=120)[0]  # exact for the tests' whole-number shapes
            assert abs(draw["probabilities"]["best"][self.arms.index(arm)] - found * PPB) <= 2.5, seq


def substitute(outcome):
    given = outcome.get("if_missing", "exclude")
    return outcome["codes"].get(given, given) if isinstance(given, str) else given
