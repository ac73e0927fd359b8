"""The threads that answer the API's and the console's requests.

Each kind of work has a pool of its own, so that an audit never holds up a randomization, and nothing holds up an
emergency unblinding. One trial may use only part of a pool, so that a locked trial does not starve the others.
"""

import asyncio
import math
from collections.abc import Callable
from contextlib import AsyncExitStack, nullcontext
from typing import Literal, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from anyio import CapacityLimiter, to_thread

from equipoise.errors import Unavailable
from equipoise.ledger.store import Ledger

T = TypeVar("T")
Pool = Literal["quick", "slow", "emergency", "monitoring"]


class PoolLimits(NamedTuple):
    threads: int
    threads_per_trial: int
    queue_seconds: float


LIMITS: dict[Pool, PoolLimits] = {
    "quick": PoolLimits(threads=256, threads_per_trial=16, queue_seconds=10),
    "slow": PoolLimits(threads=8, threads_per_trial=4, queue_seconds=60),
    "emergency": PoolLimits(threads=64, threads_per_trial=16, queue_seconds=10),
    "monitoring": PoolLimits(threads=2, threads_per_trial=2, queue_seconds=2),
}


class WorkerPools:
    """AnyIO's threads are daemonic, so the process can exit while one is still in a long analysis."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._pools = {pool: asyncio.Semaphore(limits.threads) for pool, limits in LIMITS.items()}
        self._shares: WeakValueDictionary[tuple[Pool, str | None], asyncio.Semaphore] = WeakValueDictionary()
        self._unlimited = CapacityLimiter(math.inf)

    async def run(self, pool: Pool, trial: str | None, work: Callable[..., T], *arguments: object) -> T:
        """Requests take their turns in order of arrival. One that has queued for too long is refused undone."""

        def in_thread() -> T:
            with self._ledger.emergency() if pool == "emergency" else nullcontext():
                return work(*arguments)

        limits = LIMITS[pool]
        share = self._shares.setdefault((pool, trial), asyncio.Semaphore(limits.threads_per_trial))
        async with AsyncExitStack() as held:
            try:
                async with asyncio.timeout(limits.queue_seconds):
                    await held.enter_async_context(share)
                    await held.enter_async_context(self._pools[pool])
            except TimeoutError:
                raise Unavailable("The service is busy. Send the same request again shortly.", code="busy") from None
            return await to_thread.run_sync(in_thread, limiter=self._unlimited)
