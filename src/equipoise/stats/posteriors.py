"""The posteriors: frozen arrays of parameters, with any leading batch axes and then the arms."""

from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from equipoise.arrays import Floats

MAX_LEVELS = 256


def _checked(name: str, values: ArrayLike, above: float = -np.inf) -> Floats:
    """A private, read-only copy of finite numbers that are all greater than `above`."""
    array = np.array(values, dtype=np.float64)
    if array.size and not (array.item(array.argmin()) > above and array.item(array.argmax()) < np.inf):
        raise ValueError(f"{name} must be finite" + (" and positive" if above == 0 else ""))
    array.setflags(write=False)
    return array


def _store_per_arm(post: object, **parameters: Floats) -> None:
    """Set the parameters of a frozen posterior, broadcast to one shape."""
    shapes = {array.shape for array in parameters.values()}
    shape = next(iter(shapes))
    if len(shapes) > 1:
        shape = np.broadcast_shapes(*shapes)
        parameters = {name: np.broadcast_to(array, shape) for name, array in parameters.items()}
    if not shape or not shape[-1]:
        raise ValueError("a posterior needs at least one arm, on its last axis")
    vars(post).update(parameters)


@dataclass(frozen=True, init=False, eq=False)
class Beta:
    """Independent rates, each with density in proportion to x^(alpha - 1) (1 - x)^(beta - 1)."""

    alpha: Floats
    beta: Floats

    def __init__(self, alpha: ArrayLike, beta: ArrayLike) -> None:
        _store_per_arm(self, alpha=_checked("alpha", alpha, 0), beta=_checked("beta", beta, 0))

    @property
    def mean(self) -> Floats:
        return self.alpha / (self.alpha + self.beta)

    def mirrored(self) -> "Beta":
        """The posterior of one minus the rate."""
        return Beta(self.beta, self.alpha)


@dataclass(frozen=True, init=False, eq=False)
class Normal:
    """Independent normal means."""

    mean: Floats
    sd: Floats

    def __init__(self, mean: ArrayLike, sd: ArrayLike) -> None:
        _store_per_arm(self, mean=_checked("mean", mean), sd=_checked("sd", sd, 0))

    def mirrored(self) -> "Normal":
        """The posterior of minus the mean."""
        return Normal(-self.mean, self.sd)


@dataclass(frozen=True, init=False, eq=False)
class StudentT:
    """Independent means, each `loc` plus `scale` times a t variable on `df` degrees of freedom."""

    df: Floats
    loc: Floats
    scale: Floats

    def __init__(self, df: ArrayLike, loc: ArrayLike, scale: ArrayLike) -> None:
        _store_per_arm(self, df=_checked("df", df, 0), loc=_checked("loc", loc), scale=_checked("scale", scale, 0))

    @property
    def mean(self) -> Floats:
        """The centre, which is the mean wherever that exists."""
        return self.loc

    def mirrored(self) -> "StudentT":
        """The posterior of minus the mean."""
        return StudentT(self.df, -self.loc, self.scale)


@dataclass(frozen=True, init=False, eq=False)
class DirichletMean:
    """Independent mean scores, sum(p * scores), where each arm's p is Dirichlet(alpha[..., arm, :])."""

    alpha: Floats
    scores: Floats

    def __init__(self, alpha: ArrayLike, scores: ArrayLike) -> None:
        alpha, scores = _checked("alpha", alpha, 0), _checked("scores", scores)
        if scores.ndim != 1 or not 1 <= scores.size <= MAX_LEVELS:
            raise ValueError(f"scores must be a list of 1 to {MAX_LEVELS} numbers")
        if alpha.ndim < 2 or not alpha.shape[-2] or alpha.shape[-1] != scores.size:
            raise ValueError(f"alpha must have shape [..., arms, {scores.size}], not {list(alpha.shape)}")
        vars(self).update(alpha=alpha, scores=scores)

    @property
    def mean(self) -> Floats:
        mean: Floats = (self.alpha * self.scores).sum(-1) / self.alpha.sum(-1)
        return mean

    def mirrored(self) -> "DirichletMean":
        """The posterior of minus the mean score."""
        return DirichletMean(self.alpha, -self.scores)


@dataclass(frozen=True, init=False, eq=False)
class JointDraws:
    """Draws from a joint posterior fitted elsewhere: values[..., rows, arms], one row a draw.

    `magnitude[..., rows]` is the largest absolute term that went into a row's scores, and by default
    its largest absolute value. Two scores tie if they differ by at most 1e-12 times the magnitude.
    """

    values: Floats
    magnitude: Floats

    def __init__(self, values: ArrayLike, magnitude: ArrayLike | None = None) -> None:
        values = _checked("values", values)
        if values.ndim < 2 or 0 in values.shape[-2:]:
            raise ValueError("values must have shape [..., rows, arms], with at least one row and one arm")
        magnitude = _checked("magnitude", np.abs(values).max(-1) if magnitude is None else magnitude)
        if (magnitude < 0).any():
            raise ValueError("magnitude must not be negative")
        vars(self).update(values=values, magnitude=np.broadcast_to(magnitude, values.shape[:-1]))

    @property
    def mean(self) -> Floats:
        mean: Floats = self.values.mean(-2)
        return mean

    def mirrored(self) -> "JointDraws":
        """The draws of minus the parameter."""
        return JointDraws(-self.values, self.magnitude)


Independent: TypeAlias = Beta | Normal | StudentT | DirichletMean
Posterior: TypeAlias = Independent | JointDraws
