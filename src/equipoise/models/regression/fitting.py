"""The fits of one batch of looks. Each is made when a question first needs it, and then kept."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from equipoise.arrays import Floats, Integers, Mask
from equipoise.models.dataset import Dataset, LookData
from equipoise.models.regression.participants import Participants
from equipoise.models.regression.population import Populations
from equipoise.models.regression.terms import Part, Terms, problems
from equipoise.models.seam import Fit
from equipoise.stats.glm.integral import Accuracy, Answer, Integral, Quantity


class Fitted:
    """The posteriors of the rows of one `Part`."""

    def __init__(self, terms: Terms, participants: Participants, part: Part, accuracy: Accuracy) -> None:
        self.terms, self.participants, self.part = terms, participants, part
        self.integral = Integral(part.problem, accuracy)
        self.populations = Populations(terms, part, participants)

    @cached_property
    def digest(self) -> str:
        return self.participants.digest()

    def means(self, subgroup: int | None, sign: int = 1) -> Quantity:
        """Each arm's rate or mean. Those of all subgroups come from one set of draws."""
        scopes = np.eye(self.terms.subgroups + 1)
        picked = scopes[-1 if subgroup is None or not self.terms.subgroups else subgroup]
        return Quantity(sign * np.kron(picked, np.eye(len(self.terms.design.arms))), self.populations.means)


Solver = Callable[[Fitted, Integers, Integers, int | None], Answer]
"""(a fit, some of its rows, their places among the rows that were asked about, any effort to repeat) -> an answer"""


class Fits:
    """The fits of a batch, with one for each set of participants that a question leaves out."""

    def __init__(self, terms: Terms, data: LookData, accuracy: Accuracy, repeat: Sequence[Fit]) -> None:
        self.terms, self.data, self.accuracy = terms, data, accuracy
        self.size = len(data.enrolled)
        self.done: dict[tuple[str, str], Fit] = {}
        """The fit to log for each (digest, question). Only a batch of one row keeps these."""
        self._repeat = {(fit.digest, fit.question): fit.effort for fit in repeat if fit.target == terms.target.name}
        self._fitted: dict[tuple[bytes, bytes], list[Fitted]] = {}

    @cached_property
    def dataset(self) -> Dataset:
        return self.data.dataset(self.terms.target)

    @cached_property
    def participants(self) -> Participants:
        return Participants.of(self.terms.design, self.terms.target, self.dataset, self.size)

    @cached_property
    def _occupied(self) -> Mask:
        """[B, group]: whether anyone in the group is counted."""
        groups = len(self.data.groups) + 1
        group = np.where(self.participants.counted, self.dataset.group, groups - 1)
        occupied = np.zeros(self.size * groups, bool)
        occupied[group + groups * np.arange(self.size)[:, None]] = True
        return occupied.reshape(self.size, groups)[:, :-1]

    def left_out(self, rows: Integers, compared: Mask | None) -> Mask:
        """[row, group]: the groups of counted participants who could not have had all of compared[row, arm]."""
        if compared is None or self.data.groups.all():
            return np.zeros((len(rows), len(self.data.groups)), bool)
        return np.asarray((compared.astype(np.float32) @ ~self.data.groups.T > 0) & self._occupied[rows])

    def fitted(self, rows: Integers, left_out: Mask) -> Iterator[tuple[Fitted, Integers, Integers]]:
        """Each fit that the rows need, with its rows and their places in `rows`."""
        kinds, kind = np.unique(left_out, axis=0, return_inverse=True) if left_out.any() else (left_out[:1], 0)
        for index, groups in enumerate(kinds):
            places = np.flatnonzero(np.broadcast_to(np.ravel(kind) == index, len(rows)))
            batch = np.unique(rows[places]) if groups.any() else np.arange(self.size)
            wanted = np.searchsorted(batch, rows[places])
            for fitted in self._fit(batch, groups):
                found = np.isin(wanted, fitted.part.rows)
                if found.any():
                    yield fitted, np.searchsorted(fitted.part.rows, wanted[found]), places[found]

    def answer(self, question: str, rows: Integers, left_out: Mask, shape: tuple[int, ...], solve: Solver) -> Floats:
        """The answers[row, *shape] from `solve`. The `question` is logged, so that an audit can repeat its effort."""
        values = np.empty((len(rows), *shape))
        for fitted, own, places in self.fitted(rows, left_out):
            key = (fitted.digest, question) if self.size == 1 else None
            answer = solve(fitted, own, places, self._repeat.get(key) if key else None)
            values[places] = answer.values
            if key:
                error = round(min(float(answer.error[0]), 1e6), 4)
                self.done[key] = Fit(
                    target=self.terms.target.name,
                    digest=fitted.digest,
                    question=question,
                    effort=int(answer.effort[0]),
                    error=error,
                )
        return values

    def _fit(self, rows: Integers, left_out: Mask) -> list[Fitted]:
        key = rows.tobytes(), left_out.tobytes()
        if key not in self._fitted:
            participants = self.participants
            if left_out.any():
                group = self.dataset.group
                participants = participants.take(rows, ~left_out[group[rows] if len(group) > 1 else group])
            parts = problems(self.terms, participants)
            self._fitted[key] = [Fitted(self.terms, participants, part, self.accuracy) for part in parts]
        return self._fitted[key]
