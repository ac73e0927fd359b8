"""The data of a batch of looks, with the models that read them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from equipoise.arrays import Floats, Integers, Mask, take
from equipoise.design import Design, Target
from equipoise.models.dataset import LookData
from equipoise.models.seam import Fit, Model, Posterior
from equipoise.models.tallies import observed
from equipoise.versions import Algorithm

NO_CONTROL = -1


@dataclass(frozen=True)
class Evidence:
    """The data of a batch of looks, and each target's posterior, which is made when it is first needed.

    An audit passes the logged fits, to `repeat` their effort.
    """

    design: Design
    algorithm: Algorithm
    models: Mapping[str, Model]
    data: LookData
    repeat: Sequence[Fit] = ()
    _posteriors: dict[str, Posterior | None] = field(default_factory=dict, init=False, repr=False)

    def posterior(self, target: Target) -> Posterior | None:
        """The target's posterior, or None if its model has none yet."""
        if target.name not in self._posteriors:
            self._posteriors[target.name] = self.models[target.name].posterior(self.data, self.repeat)
        return self._posteriors[target.name]

    def posterior_in(self, target: Target, rows: Integers) -> Posterior:
        """The posterior in some rows of the batch, given in ascending order. The model must have a posterior."""
        posterior = self.posterior(target)
        assert posterior is not None
        return posterior if len(rows) == len(self.data.enrolled) else posterior.rows(rows)

    def fits(self) -> list[Fit]:
        return [fit for posterior in self._posteriors.values() if posterior for fit in posterior.fits()]

    def observed(self, target: Target, subgroup: int | None = None, groups: Mask | None = None) -> Floats:
        """Counted outcomes[B, arm]: everyone's, or those of one subgroup, or those of some groups[B or 1, group]."""
        counts = observed(target, self.data.tallies[target.name])
        if subgroup is not None and target.has_subgroups:
            counts = counts * (self.data.subgroups == subgroup)[:, None]
        if groups is not None:
            counts = counts * groups[..., None]
        return counts[:, 0] if counts.shape[1] == 1 else counts.sum(1)


def by_control(
    posterior: Posterior, among: Mask, control: Integers, ask: Callable[[Posterior, Mask, int | None], Floats]
) -> Floats:
    """Put a question to rows that may have different controls[B], since a promoted arm becomes the control."""
    first = int(control[0])
    if (control == first).all():
        return ask(posterior, among, None if first == NO_CONTROL else first)
    found = np.empty(among.shape)
    for arm in np.unique(control).tolist():
        rows = np.flatnonzero(control == arm)
        found[rows] = ask(posterior.rows(rows), take(among, rows), arm)
    return found
