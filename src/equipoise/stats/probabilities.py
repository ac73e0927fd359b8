"""The probabilities that a trial acts on, for every kind of posterior.

Each result is within `accuracy(post)` of the truth, or else it is NaN. `among` is a mask
[..., arms] that broadcasts against the posterior's batch axes. Masked arms take no part, and get 0.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from equipoise.arrays import Floats, Mask
from equipoise.stats import draws, independent
from equipoise.stats.beta import BetaArms
from equipoise.stats.dirichlet import DirichletArms, has_few_outcomes
from equipoise.stats.independent import Arms
from equipoise.stats.posteriors import Beta, DirichletMean, Independent, JointDraws, Normal, Posterior
from equipoise.stats.student import StudentArms

SAME_SCORE = 1e-14
"""Scores this close, as a share of the largest, differ only by the rounding of a utility's weighted sum."""

# A row that overflows on a grid fails its self-check and is done another way, so a warning would mislead.
_ignore_float_errors = np.errstate(all="ignore")


def _simplified(post: Posterior) -> tuple[Posterior, float, float]:
    """A posterior of (parameter - origin) / unit, with that origin and unit.

    Equal scores of a Dirichlet are merged. With two left it is a Beta, and with one a constant.
    """
    if not isinstance(post, DirichletMean):
        return post, 0.0, 1.0
    order = np.argsort(post.scores, kind="stable")
    scores = post.scores[order]
    firsts = np.flatnonzero(np.diff(scores, prepend=-np.inf) > SAME_SCORE * np.abs(scores).max())
    alpha, scores = np.add.reduceat(post.alpha[..., order], firsts, axis=-1), scores[firsts]
    if len(scores) == 1:
        return JointDraws(np.full((*alpha.shape[:-2], 1, alpha.shape[-2]), scores[0])), 0.0, 1.0
    if len(scores) == 2:
        return Beta(alpha[..., 1], alpha[..., 0]), scores[0], scores[1] - scores[0]
    return DirichletMean(alpha, scores - scores[0]), scores[0], 1.0


def _shape(post: Posterior) -> tuple[int, ...]:
    """The batch axes and the arms."""
    if isinstance(post, JointDraws):
        return (*post.values.shape[:-2], post.values.shape[-1])
    if isinstance(post, DirichletMean):
        return post.alpha.shape[:-1]
    return (post.alpha if isinstance(post, Beta) else post.mean).shape


def _mask(post: Posterior, among: ArrayLike | None) -> Mask:
    shape = _shape(post)
    if among is None:
        return ~np.zeros(shape, bool)
    mask: Mask = np.asarray(among)
    if mask.dtype != bool or mask.shape[-1:] != shape[-1:]:
        raise ValueError(f"among must hold True or False for each of the {shape[-1]} arms")
    return mask & np.ones(shape, bool)


def _stacked(shape: tuple[int, ...], *parameters: Floats | float) -> Floats:
    """The parameters broadcast to `shape`, laid out as [parameter, arms, rows]."""
    stack = np.empty((len(parameters), *shape))
    for index, parameter in enumerate(parameters):
        stack[index] = parameter
    return np.ascontiguousarray(stack.reshape(len(parameters), -1, shape[-1]).swapaxes(1, 2))


def _arms(post: Independent, shape: tuple[int, ...]) -> Arms:
    """The posterior broadcast to `shape`, laid out as [arms, rows]."""
    if isinstance(post, DirichletMean):
        levels = post.scores.size
        alpha = np.broadcast_to(post.alpha, (*shape, levels)).reshape(-1, shape[-1], levels)
        return DirichletArms(alpha.swapaxes(0, 1), np.tile(post.scores, (shape[-1], 1)))

    if isinstance(post, Beta):
        return BetaArms(_stacked(shape, post.alpha, post.beta))
    if isinstance(post, Normal):
        return StudentArms(_stacked(shape, np.inf, post.mean, post.sd), normal=True)
    return StudentArms(_stacked(shape, post.df, post.loc, post.scale), normal=False)


def _compare(
    post: Independent, mask: Mask, comparison: Callable[[Arms], Floats], alone: float, first: int = 0
) -> Floats:
    """Applies a comparison to each row's unmasked arms, in order from arm `first` and wrapping round.

    Rows with the same number of arms are done together. An arm with nothing to compare with gets `alone`.
    """
    width = mask.shape[-1]
    arms = _arms(post, mask.shape)
    if first == 0 and width > 1 and np.count_nonzero(mask) == mask.size:
        return np.ascontiguousarray(_clipped(comparison(arms)).T).reshape(mask.shape)
    flat = mask.reshape(-1, width)
    counts = flat @ np.ones(width)
    circle = np.roll(np.arange(width), -first)
    result: Floats = np.where(flat, alone, 0.0)
    for count in np.flatnonzero(np.bincount(counts.astype(np.intp))[2:]) + 2:
        rows = np.flatnonzero(counts == count)
        chosen = circle[np.flatnonzero(flat[rows][:, circle]) % width].reshape(-1, count).T.copy()
        result[rows, chosen] = _clipped(comparison(arms.take(chosen, rows)))
    return result.reshape(mask.shape)


def _clipped(probability: Floats) -> Floats:
    """Clips to [0, 1], since rounding can leave a probability just outside it."""
    return np.minimum(np.maximum(probability, 0.0), 1.0)


def _finite(margin: float) -> float:
    if not np.isfinite(margin):
        raise ValueError(f"margin must be finite, not {margin}")
    return float(margin)


def _rivals(post: Posterior, control: int, among: ArrayLike | None) -> Mask:
    mask = _mask(post, among)
    if not 0 <= control < mask.shape[-1]:
        raise ValueError(f"control must be the index of one of the {mask.shape[-1]} arms, not {control}")
    mask[..., control] = False
    return mask


@_ignore_float_errors
def prob_best(post: Posterior, among: ArrayLike | None = None) -> Floats:
    """P(each arm's parameter is the highest of those in `among`). Ties between draws split equally."""
    post, _, _ = _simplified(post)
    mask = _mask(post, among)
    if isinstance(post, JointDraws):
        return draws.best(post, mask)
    return _compare(post, mask, independent.best, alone=1.0)


@_ignore_float_errors
def _tail(post: Posterior, threshold: ArrayLike, upper: bool) -> Floats:
    post, origin, unit = _simplified(post)
    threshold = (np.asarray(threshold, np.float64) - origin) / unit
    if np.isnan(threshold).any():
        raise ValueError("threshold must be a number, not NaN")
    if isinstance(post, JointDraws):
        return draws.exceeds(post, threshold) if upper else draws.exceeds(post.mirrored(), -threshold)
    shape = np.broadcast_shapes(_shape(post), threshold.shape)
    per_arm = np.broadcast_to(threshold, shape).reshape(-1, shape[-1]).T
    return _clipped(_arms(post, shape).tail(per_arm, upper)).T.copy().reshape(shape)


def prob_exceeds(post: Posterior, threshold: ArrayLike) -> Floats:
    """P(each arm's parameter > threshold). The threshold is a number, or broadcasts against [..., arms]."""
    return _tail(post, threshold, upper=True)


def prob_below(post: Posterior, threshold: ArrayLike) -> Floats:
    """P(each arm's parameter < threshold). The threshold is a number, or broadcasts against [..., arms]."""
    return _tail(post, threshold, upper=False)


@_ignore_float_errors
def prob_exceeds_control(post: Posterior, control: int, margin: float, among: ArrayLike | None = None) -> Floats:
    """P(each arm's parameter - the control's > margin). The control gets 0, and its own mask is ignored."""
    post, _, unit = _simplified(post.mirrored() if margin < 0 and not isinstance(post, JointDraws) else post)
    mask, margin = _rivals(post, control, among), _finite(margin) / unit
    if isinstance(post, JointDraws):
        return draws.exceeds_control(post, control, margin) * mask

    def comparison(arms: Arms) -> Floats:
        leads = independent.beats_first(arms, abs(margin))
        # Trailing by less than m is the complement of leading by more than m in the mirror image.
        return np.vstack([np.zeros(arms.shape[1]), 1 - leads if margin < 0 else leads])

    mask[..., control] = True
    return _compare(post, mask, comparison, alone=0.0, first=control)


def prob_near_control(post: Posterior, control: int, margin: float, among: ArrayLike | None = None) -> Floats:
    """P(|each arm's parameter - the control's| < margin). The control gets 0, and its own mask is ignored."""
    mask, margin = _rivals(post, control, among), max(_finite(margin), 0.0)
    if isinstance(post, JointDraws):
        return draws.near_control(post, control, margin) * mask
    if margin == 0:
        return np.zeros(mask.shape)
    above, below = (prob_exceeds_control(side, control, margin, mask) for side in (post, post.mirrored()))
    return _clipped(1 - above - below) * mask


@_ignore_float_errors
def prob_range_below(post: Posterior, margin: float, among: ArrayLike | None = None) -> Floats:
    """P(highest parameter - lowest < margin) for each row. Fewer than two arms have a range of zero."""
    post, _, unit = _simplified(post)
    mask, margin = _mask(post, among), _finite(margin) / unit
    if isinstance(post, JointDraws):
        return draws.range_below(post, margin, mask)
    if margin <= 0:
        return np.zeros(mask.shape[:-1])

    def comparison(arms: Arms) -> Floats:
        return np.broadcast_to(independent.range_below(arms, margin), arms.shape)

    return np.asarray(_compare(post, mask, comparison, alone=1.0).min(-1, where=mask, initial=1.0))


@_ignore_float_errors
def interval(post: Posterior, level: float = 0.95) -> tuple[Floats, Floats]:
    """The ends of each arm's equal-tailed credible interval."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, not {level}")
    post, origin, unit = _simplified(post)
    tails = np.array([1 - level, 1 + level]) / 2
    if isinstance(post, JointDraws):
        low, high = np.quantile(post.values, tails, axis=-2)
    else:
        arms = _arms(post, _shape(post))
        low, high = (origin + unit * end.T.reshape(_shape(post)) for end in arms.quantile(tails[:, None, None]))
    return low, high


def accuracy(post: Posterior) -> Floats:
    """The promised absolute accuracy of each row's probabilities.

    A Dirichlet posterior has a looser one where some arm is sure to have under ten outcomes. Since alpha does not say
    how much of it is prior, that means an arm for which the whole parts of alpha sum to under ten.
    """
    if isinstance(post, DirichletMean):
        return np.where(has_few_outcomes(post.alpha).any(-1), 1e-4, 1e-6)
    return np.full(_shape(post)[:-1], draws.TIE if isinstance(post, JointDraws) else 1e-9)
