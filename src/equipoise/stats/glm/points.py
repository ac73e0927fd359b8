"""The fixed points at which a posterior is sampled. No random number generator is used.

They are Sobol points (Joe and Kuo's direction numbers, as SciPy has them) in `REPLICATES` copies. Each copy has its
own digital shift, taken from SHAKE-256, so the copies' estimates are independent and their spread measures the error.
Draws come in equal runs, one for each node. A node is one value of the model's unknown standard deviations.
"""

import hashlib
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from equipoise.arrays import Floats
from equipoise.stats.glm.problem import Reals

REPLICATES = 8
_BITS = 30
_LARGEST_CACHED = 2**21


class Points(NamedTuple):
    """values[node, dimension, draw], with their log density[node, draw]."""

    values: Reals
    log_density: Floats


def uniforms(purpose: str, count: int, dimensions: int, skip: int = 0) -> Iterator[Floats]:
    """Each replicate's [count, dimension], strictly between 0 and 1, without the first `skip` Sobol coordinates.

    Variables that are drawn together must have different coordinates, or they would depend on each other.
    """
    from scipy.stats import qmc  # takes half a second to import, which only a regression should pay

    sobol = qmc.Sobol(skip + dimensions, scramble=False, bits=_BITS).random(count)[:, skip:]
    digits = (sobol * 2**_BITS).astype(np.uint32)
    for replicate in range(REPLICATES):
        shift = _hashes(f"{purpose} {replicate}", dimensions) >> (32 - _BITS)
        yield ((digits ^ shift) + 0.5) / 2**_BITS


@lru_cache(32)
def node_uniforms(nodes: int, dimensions: int) -> Floats:
    """[dimension, node], shuffled so that a node's value has nothing to do with its run of draws."""
    count, replicates = nodes // REPLICATES, []
    for replicate, drawn in enumerate(uniforms("nodes", count, dimensions)):
        order = np.argsort(_hashes(f"order {replicate}", count), kind="stable")
        replicates.append(drawn[order])
    return np.concatenate(replicates).T


def _hashes(label: str, count: int) -> NDArray[np.uint32]:
    return np.frombuffer(hashlib.shake_256(label.encode()).digest(4 * count), "<u4")


def normal_points(purpose: str, nodes: int, draws: int, dimensions: int, skip: int, tails: float = 0.0) -> Points:
    """Standard normal points z, with their tails stretched to sinh(e z) / e.

    `tails` is about the variance that stretching adds to the importance weights; it sets e. The last dimensions
    get the first Sobol coordinates, which are the most even.
    """
    make: Callable[..., Points] = _cached if draws * dimensions <= _LARGEST_CACHED else _make
    return make(purpose, nodes, draws, dimensions, skip, tails)


def _make(purpose: str, nodes: int, draws: int, dimensions: int, skip: int, tails: float) -> Points:
    values = np.empty((REPLICATES, nodes // REPLICATES, dimensions, draws // nodes), np.float32)
    log_density = np.empty((REPLICATES, draws // REPLICATES))
    stretch = (tails / dimensions) ** 0.25
    for replicate, drawn in enumerate(uniforms(purpose, draws // REPLICATES, dimensions, skip)):
        z = special.ndtri(drawn)[:, ::-1]
        log_density[replicate] = -0.5 * np.einsum("ij,ij->i", z, z)
        if stretch:
            log_density[replicate] -= np.log(np.cosh(stretch * z)).sum(-1)
            z = np.sinh(stretch * z) / stretch
        values[replicate] = z.reshape(nodes // REPLICATES, -1, dimensions).swapaxes(1, 2)
    return Points(values.reshape(nodes, dimensions, -1), log_density.reshape(nodes, -1))


_cached = lru_cache(48)(_make)


def forget() -> None:
    """Empties the caches of points, so that a benchmark can time a first fit."""
    _cached.cache_clear()
    node_uniforms.cache_clear()


class Histogram(NamedTuple):
    """Densities that are constant between neighbouring edges[..., edge], with mass[..., edge - 1] there."""

    edges: Floats
    mass: Floats

    @classmethod
    def of(cls, edges: Floats, log_density: Floats) -> "Histogram":
        """From a log density at the middle of each bin, known up to a constant."""
        mass = np.exp(np.maximum(log_density - log_density.max(-1, keepdims=True), -600)) * np.diff(edges)
        return cls(edges, mass / mass.sum(-1, keepdims=True))

    def quantiles(self, levels: Floats) -> tuple[Floats, Floats]:
        """The quantiles at levels[..., k], and the log density at them."""
        bins = self.mass.shape[-1]
        histogram = np.arange(self.mass.size // bins).reshape(*self.mass.shape[:-1], 1)
        upper = np.minimum(self.mass.cumsum(-1), 1.0)
        found = np.searchsorted((upper + 2 * histogram).ravel(), levels + 2 * histogram)
        found = np.minimum(found, (histogram + 1) * bins - 1)
        mass, width = self.mass.take(found), np.diff(self.edges).take(found)
        short = np.clip((upper.take(found) - levels) / mass, 0, 1)
        return self.edges[..., 1:].take(found) - short * width, np.log(mass / width)


def midpoints(edges: Floats) -> Floats:
    return (edges[..., 1:] + edges[..., :-1]) / 2
