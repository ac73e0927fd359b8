"""A slow posterior that shares nothing with the product's: draws from the prior, weighted by the likelihood.

It follows the definition in docs/regression.md participant by participant, and suits a few dozen participants.
"""

import numpy as np
from scipy.special import expit


class Reference:
    def __init__(self, design, dataset, draws=400_000):
        self.design, self.data, self.random, self.draws = design, dataset, np.random.RandomState(1), draws
        (self.outcome,) = design.outcomes.values()
        self.model, self.counted = self.outcome.model, np.flatnonzero(dataset.counted[0])
        self._draw_prior()
        log_likelihood = sum((self._log_likelihood(who) for who in self.counted), np.zeros(draws))
        self.weights = np.exp(log_likelihood - log_likelihood.max())
        self.weights /= self.weights.sum()

    def probability(self, holds):
        """Of holds[..., draw], with its standard error."""
        found = holds @ self.weights
        return found, np.sqrt((holds - found[..., None]) ** 2 @ self.weights**2)

    def moments(self, values):
        mean = values @ self.weights
        return mean, np.sqrt((values - mean[..., None]) ** 2 @ self.weights)

    def effects(self, subgroup=None):
        return self.effect if subgroup is None else self.effect + self.departure[subgroup]

    def means(self, subgroup=None):
        people = [who for who in self.counted if subgroup in (None, self.data.strata["severity"][0, who])]
        latest = self.trend[max(map(self._period, self.counted))]
        return sum(self._mean(self._own(who) + latest + self.effects(subgroup)) for who in people) / len(people)

    def _normal(self, *shape):
        return self.random.normal(size=(*shape, self.draws))

    def _spread(self, spread):
        return 0 if spread is None else spread.sd or spread.scale * abs(self._normal())

    def _draw_prior(self):
        model, arms = self.model, self.design.arms
        treated = np.array([[arm != self.design.control] for arm in arms])
        priors = [model.arm_effects.get(arm, model.effect) for arm in arms]
        self.effect = treated * np.array([prior.mean + prior.sd * self._normal() for prior in priors])
        self.departure = treated * self._spread(model.subgroups) * self._normal(3, len(arms))
        self.severity = model.adjust.get("severity", 0) * self._normal(3) * [[0], [1], [1]]
        self.age = model.adjust.get("age", 0) * self._normal()
        self.site = self._spread(model.site) * self._normal(self.data.site.max() + 1 if model.site else 1)
        steps = self._spread(model.time) * self._normal(max(map(self._period, self.counted), default=0))
        self.trend = np.vstack([np.zeros(self.draws), steps.cumsum(0)])
        self.residual = self._spread(model.residual)
        if model.baseline:
            alpha = np.broadcast_to(model.baseline.alpha, len(self.outcome.levels))
            self.gammas = np.maximum(self.random.gamma(alpha[:, None], size=(len(alpha), self.draws)), 1e-150)
            self.below = self.gammas.cumsum(0)
            self.above = np.vstack([self.gammas[:0:-1].cumsum(0)[::-1], np.zeros(self.draws)])
        else:
            self.edges = [0, *(model.intervals or []), self.outcome.follow_up_days]
            self.intercept = model.intercept.mean + model.intercept.sd * self._normal(len(self.edges) - 1)

    def _period(self, who):
        time = self.model.time
        return (
            0
            if time is None
            else who // time.participants
            if time.participants
            else int(self.data.day[0, who] // time.days)
        )

    def _own(self, who):
        data = self.data
        site = self.site[data.site[0, who] if self.model.site else 0]
        return (
            self.severity[data.strata["severity"][0, who]]
            + self.age * (data.covariates["age"][0, who] - 70) / 10
            + site
        )

    def _at_most(self, level, eta):
        """logit P(Y <= level) = logit(its chance at eta = 0) - eta"""
        return 0 if level < 0 else self.below[level] / (self.below[level] + self.above[level] * np.exp(eta))

    def _log_likelihood(self, who):
        data, y = self.data, self.data.value[0, who]
        effect = self.effects(data.strata["severity"][0, who])[data.arm[0, who]]
        eta = self._own(who) + self.trend[self._period(who)] + effect
        if self.outcome.type == "binary":
            return np.log(expit((2 * y - 1) * (self.intercept[0] + eta)))
        if self.outcome.type == "continuous":
            return -(((y - self.intercept[0] - eta) / self.residual) ** 2) / 2 - np.log(self.residual)
        if self.outcome.type == "ordinal":
            return np.log(np.maximum(self._at_most(int(y), eta) - self._at_most(int(y) - 1, eta), 1e-300))
        total, days = 0, data.days[0, who]
        for start, end, log_hazard in zip(self.edges, self.edges[1:], self.intercept, strict=False):
            if days > start or start == 0:
                total += y * (days <= end) * (log_hazard + eta) - (min(days, end) - start) * np.exp(log_hazard + eta)
        return total

    def _mean(self, eta):
        if self.outcome.type == "binary":
            return expit(self.intercept[0] + eta)
        if self.outcome.type == "continuous":
            return self.intercept[0] + eta
        if self.outcome.type == "ordinal":
            scores = enumerate(self.outcome.scale.values())
            return sum(score * (self._at_most(k, eta) - self._at_most(k - 1, eta)) for k, score in scores)
        total, so_far = 0, 0
        for start, end, log_hazard in zip(self.edges, self.edges[1:], self.intercept, strict=False):
            hazard = np.exp(log_hazard + eta)
            total += (np.exp(-so_far) - np.exp(-so_far - hazard * (end - start))) / hazard
            so_far += hazard * (end - start)
        return total
