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
        self._slow_work: set[asyncio.Timeout] = set()

    def abandon_slow_work(self, seconds: float) -> None:
        """Refuse the slow requests that have not ended in so many seconds. A write is stored whole or not at all."""
        for deadline in self._slow_work:
            deadline.reschedule(asyncio.get_running_loop().time() + seconds)

    async def run(self, pool: Pool, trial: str | None, work: Callable[..., T], *arguments: object) -> T:
        """Requests take their turns in order of arrival. One that has queued for too long is refused undone."""
        if pool != "slow":
            return await self._run(pool, trial, work, arguments)
        deadline = asyncio.timeout(None)
        try:
            async with deadline:
                self._slow_work.add(deadline)
                return await self._run(pool, trial, work, arguments)
        except TimeoutError:
            if not deadline.expired():
                raise
            raise Unavailable("The service is stopping. Send the same request again.", code="stopping") from None
        finally:
            self._slow_work.discard(deadline)

    async def _run(self, pool: Pool, trial: str | None, work: Callable[..., T], arguments: tuple[object, ...]) -> T:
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
            return await to_thread.run_sync(in_thread, abandon_on_cancel=True, limiter=self._unlimited)
