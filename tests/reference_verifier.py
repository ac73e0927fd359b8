"""A naive verifier that follows docs/log-format.md, and shares no code with the package.

It recounts everything from the start at each step. It checks hashes, links, tallies, weights, arms and kits,
and P(best) where the posteriors are Beta.
"""

import hashlib
import itertools
import json
import math
from datetime import datetime, timedelta
from fractions import Fraction

from scipy import integrate, special

PPB = 10**9


def ticket(link, label="draw"):
    return int(hashlib.sha256(label.encode() + bytes.fromhex(link)).hexdigest(), 16) % PPB


def verify(stream, records):
    """Raises AssertionError at the first wrong event. Gives the number of draws that it checked."""
    trial, previous = Trial(), hashlib.sha256(stream.encode()).hexdigest()
    for position, (seq, body, digest) in enumerate(records, 1):
        assert (seq, digest) == (position, hashlib.sha256((previous + body).encode()).hexdigest()), seq
        event, previous = json.loads(body), digest
        handler = getattr(trial, event["data"]["type"], None)
        if handler:
            handler(seq, datetime.fromisoformat(event["at"]), event["data"])
    return trial.draws


class Trial:
    def __init__(self):
        self.people, self.closed_arms, self.blocks, self.kits, self.verdicts = {}, set(), {}, {}, []
        self.look, self.draws, self.balanced_since = None, 0, 0

    def TrialStarted(self, seq, at, data):
        self.design, self.link = data["design"], data["commitment"]
        self.open_since = [(None, list(self.arms))]

    def ChainStarted(self, seq, at, data):
        self.link = data["commitment"]

    def DesignAmended(self, seq, at, data):
        before, was_open, self.design, self.look = self.shape(), self.open_arms(), data["design"], None
        self.close(at, data.get("closed_arms", []))
        self.lapse(
            lambda rule, arms: self.closed_arms & set(arms) or (rule["when"] == "best" and self.open_arms() != was_open)
        )
        if self.shape() != before:
            self.blocks, self.balanced_since = {}, seq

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
        self.kits.update({code: (arm, site) for code, arm, site in data["kits"]})

    def KitsRetired(self, seq, at, data):
        for code in data["codes"]:
            del self.kits[code]

    def KitReplaced(self, seq, at, data):
        assert self.kits.pop(data["kit"])[0] == self.people[data["participant"]]["arm"], seq

    def VerdictDecided(self, seq, at, data):
        verdict = self.verdicts[data["verdict"] - 1]
        verdict["waiting"] = False
        rule, arms, _ = verdict["key"]
        if data["accepted"]:
            self.close(at, arms if rule["then"] == "drop" else [])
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
        self.closed_arms = self.closed_before_final
        self.close(at, [])

    def LookTaken(self, seq, at, data):
        groups = list(dict.fromkeys(person["group"] for person in self.people.values())) or [tuple(self.arms)]
        assert [tuple(group) for group in data.get("groups", [self.arms])] == groups, seq
        final = data["cause"] == "final"
        targets = [*self.design["outcomes"], *["utility"] * ("utility" in self.design)]
        recounted = {t: [[self.tally(t, g, arm, at, final) for arm in self.arms] for g in groups] for t in targets}
        assert data["tallies"] == recounted, seq
        binding = self.rule.get("binding")
        if final and not data.get("failed"):
            self.lapse(lambda rule, arms: True)
            self.closed_before_final = set(self.closed_arms)
        for verdict in data.get("verdicts", []):
            drop = verdict["then"] == "drop"
            for arms in [[arm] for arm in verdict["arms"]] if drop else [verdict["arms"]]:
                key = self.design["stopping"][verdict["rule"] - 1], arms, final
                if binding or not any(v["waiting"] and v["key"] == key for v in self.verdicts):
                    self.verdicts.append({"key": key, "waiting": not binding})
            if binding and drop:
                self.close(at, verdict["arms"])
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
            assert hashlib.sha256(bytes.fromhex(draw["link"])).hexdigest() == self.link, seq
            self.link, self.draws = draw["link"], self.draws + 1
            shares = self.shares(seq, draw, available, stratum, data["arm"])
            total = sum(shares.values())
            for arm, weight in zip(self.arms, draw["weights"], strict=True):
                assert abs(weight - shares.get(arm, 0) / total * PPB) <= 2, seq
            assert sum(draw["weights"]) == PPB, seq
            reached = zip(self.arms, itertools.accumulate(draw["weights"]), strict=True)
            assert data["arm"] == next(arm for arm, cumulative in reached if cumulative > ticket(self.link)), seq
            if self.design["masking"] == "kit":
                shelf = sorted(code for code, place in self.kits.items() if place == (data["arm"], data["site"]))
                assert data["kit"] == shelf[ticket(self.link, "kit") % len(shelf)], seq
        self.kits.pop(data.get("kit"), None)
        since = at if draw else "randomized_at" in data and datetime.fromisoformat(data["randomized_at"])
        group = tuple(arm for arm in self.arms if arm in available or arm == data["arm"])
        assert data["participant"] not in self.people, seq
        self.people[data["participant"]] = {
            "seq": seq,
            "arm": data["arm"],
            "since": since,
            "group": group,
            "stratum": stratum,
            "values": {},
            "counts": True,
        }

    arms = property(lambda self: self.design["arms"])
    rule = property(lambda self: self.design["allocation"])
    enrolled = property(lambda self: sum(person["counts"] for person in self.people.values()))

    def per_arm(self, key, default):
        given = self.rule.get(key, default)
        if isinstance(given, dict):
            return {arm: given.get(arm, default) for arm in self.arms}
        return dict(zip(self.arms, given if isinstance(given, list) else [given] * len(self.arms), strict=True))

    def shape(self):
        ratio = self.per_arm("ratio", 1)
        sizes = self.rule.get("block_sizes") or [rounds * sum(ratio.values()) for rounds in (2, 3)]
        return ratio, sizes, list(self.design["strata"]), self.rule["stratify_by_site"], self.rule["rule"]

    def tally(self, target, group, arm, at, final):
        utility = self.design.get("utility", {})
        names = [target]
        if target == "utility":
            names = list(utility.get("weights") or [name for name in utility["table"][0] if name != "value"])
        outcomes = [self.design["outcomes"][name] for name in names]
        wait = timedelta(days=max(outcome["follow_up_days"] for outcome in outcomes))
        seen = []
        for person in self.people.values():
            passed = not wait or not person["since"] or person["since"] + wait <= at
            complete = final or all(name in person["values"] for name in names)
            if person["counts"] and (person["group"], person["arm"]) == (group, arm) and passed and complete:
                given = [person["values"].get(name) for name in names]
                values = [substitute(o) if v is None else v for v, o in zip(given, outcomes, strict=True)]
                seen += [tuple(values)] * ("exclude" not in values)
        if all(outcome["type"] != "continuous" for outcome in outcomes):
            return [seen.count(cell) for cell in itertools.product(*(o.get("levels", [0, 1]) for o in outcomes))]
        weights = list(utility["weights"].values()) if target == "utility" else [1]
        scores = []
        for values in seen:
            numbers = [
                o["scores"][o["levels"].index(v)] if "levels" in o else v for v, o in zip(values, outcomes, strict=True)
            ]
            scores.append(Fraction(math.fsum(w * x for w, x in zip(weights, numbers, strict=True))))
        mean = sum(scores) / len(scores) if scores else 0
        return [len(scores), float(mean), float(sum((score - mean) ** 2 for score in scores))]

    def shares(self, seq, draw, available, stratum, drawn):
        ratio, sizes, *_ = self.shape()
        method = self.rule["rule"]
        waiting = method in ("best", "threshold") and not (self.look and "probabilities" in self.look)
        if method == "blocks" or waiting or self.enrolled < self.rule.get("burn_in", 0):
            left = {arm: n for arm, n in self.blocks.get(stratum, {}).items() if arm in available}
            if not any(left.values()):
                rounds = sizes[ticket(draw["link"], "block") % len(sizes)] // sum(ratio.values())
                left = {arm: rounds * ratio[arm] for arm in available}
            self.blocks[stratum] = {**left, drawn: left[drawn] - 1}
            return left
        ratio = {arm: ratio[arm] for arm in available}
        if method == "fixed":
            return ratio
        if method == "minimization":
            return self.minimization(ratio, stratum)
        assert draw["look"] == self.look["seq"], seq
        self.check_prob_best(seq, draw, available)
        return self.adaptive(draw, available)

    def minimization(self, ratio, stratum):
        earlier = [p for p in self.people.values() if p["counts"] and p["seq"] > self.balanced_since]
        earlier = [p for p in earlier if p["stratum"][0] == stratum[0]]
        imbalance = {}
        for arm, r in ratio.items():
            on_arm = [p["stratum"][1] for p in earlier if p["arm"] == arm]
            counts = [sum(levels[f] == level for levels in on_arm) for f, level in enumerate(stratum[1])]
            imbalance[arm] = Fraction(sum(2 * count + 1 for count in counts or [len(on_arm)]), r)
        preferred = {arm: r for arm, r in ratio.items() if imbalance[arm] == min(imbalance.values())}
        total = sum(ratio.values())
        mix = min((1 - self.rule["p"]) * total / (total - min(ratio.values())), 1)
        return {
            a: mix * r / total + (1 - mix) * preferred.get(a, 0) / sum(preferred.values()) for a, r in ratio.items()
        }

    def pooled(self, arm):
        groups = self.look["tallies"][self.rule["target"]]
        return [sum(cell) for cell in zip(*(group[self.arms.index(arm)] for group in groups), strict=True)]

    def check_prob_best(self, seq, draw, available):
        outcome = self.design["outcomes"].get(self.rule["target"], {})
        if "best" not in draw["probabilities"] or outcome.get("type") != "binary" or "posterior" in self.rule:
            return
        shapes = {}
        for arm in available:
            prior, (zeros, ones) = outcome["arm_priors"].get(arm, outcome["prior"]), self.pooled(arm)
            shapes[arm] = (prior["alpha"] + ones, prior["beta"] + zeros)[:: 1 if outcome["better"] == "higher" else -1]
        for arm in available:
            rivals = [shape for other, shape in shapes.items() if other != arm]

            def density(x, own=shapes[arm], rivals=rivals):
                at_x = x ** (own[0] - 1) * (1 - x) ** (own[1] - 1) / special.beta(*own)
                return at_x * math.prod(special.betainc(*shape, x) for shape in rivals)

            found = integrate.fixed_quad(density, 0, 1, n=120)[0]  # exact for the tests' whole-number shapes
            assert abs(draw["probabilities"]["best"][self.arms.index(arm)] - found * PPB) <= 2.5, seq

    def adaptive(self, draw, available):
        rule, control = self.rule, self.design.get("control")
        logged = {
            k: {a: parts[self.arms.index(a)] / PPB for a in available} for k, parts in draw["probabilities"].items()
        }
        score = {arm: p * (p >= rule.get("screen_below", 0)) for arm, p in logged[rule["rule"]].items()}
        if "fallback" in rule and max(score.values()) <= rule["fallback"]["below"]:
            score = logged.get("best") or dict.fromkeys(available, 1 / len(available))
        floor, ceiling = rule.get("clip_probability", (0, 1))
        power = (
            self.look["enrolled"] / (2 * self.design["max_participants"]) if rule["power"] == "n/2N" else rule["power"]
        )
        score = {arm: min(max(p, floor), ceiling) ** power for arm, p in score.items()}
        low, high = self.per_arm("min_share", 0), self.per_arm("max_share", 1)
        share, free = rule.get("control_share") if control in available else None, list(available)
        if share == "match":
            score[control] = max(p for arm, p in score.items() if arm != control)
        elif share:
            free.remove(control)
            k = len(free)
            low[control] = high[control] = math.sqrt(k) / (math.sqrt(k) + k) if share == "sqrt" else share
        stretch = max((1 - sum(high[a] for a in available if a not in free)) / sum(high[a] for a in free), 1)
        high.update({arm: high[arm] * stretch for arm in free})
        equal = within_limits(dict.fromkeys(available, 1), low, high)
        outcomes = self.design["outcomes"]
        parts = self.design["utility"].get("weights", ()) if rule["target"] == "utility" else [rule["target"]]
        continuous = any(outcomes[name]["type"] == "continuous" for name in parts)
        for arm in available:
            if (self.pooled(arm)[0] if continuous else sum(self.pooled(arm))) < rule["min_observed"]:
                low[arm] = high[arm] = equal[arm]
        return within_limits(score, low, high)


def substitute(outcome):
    given = outcome.get("if_missing", "exclude")
    return outcome["codes"].get(given, given) if isinstance(given, str) else given


def within_limits(score, low, high):
    """Bisects on the logarithm of lambda."""
    under, over = -50.0, 600.0
    for _ in range(80):
        middle = (under + over) / 2
        shares = {a: min(max(math.exp(middle) * max(s, 1e-200), low[a]), high[a]) for a, s in score.items()}
        under, over = (middle, over) if sum(shares.values()) < 1 else (under, middle)
    return shares
