"""The threads that answer the API's and the console's requests.

Each kind of work has a pool of its own, so that an audit never holds up a randomization, and nothing holds up an
emergency unblinding. One trial may use only part of a pool, so that a locked trial does not starve the others.
"""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import AsyncExitStack, nullcontext
from threading import Thread
from typing import Literal, NamedTuple, TypeVar
from weakref import WeakValueDictionary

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
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._pools = {pool: asyncio.Semaphore(limits.threads) for pool, limits in LIMITS.items()}
        self._shares: WeakValueDictionary[tuple[Pool, str | None], asyncio.Semaphore] = WeakValueDictionary()
        self._threads = ThreadPoolExecutor(sum(limits.threads for limits in LIMITS.values()), "worker")
        self._slow_work: set[asyncio.Timeout] = set()

    def abandon_slow_work(self, seconds: float) -> None:
        """Refuse each slow request that has not ended within `seconds`. Its write is stored whole or not at all."""
        for deadline in self._slow_work:
            deadline.reschedule(asyncio.get_running_loop().time() + seconds)

    async def run(self, pool: Pool, trial: str | None, work: Callable[..., T], *arguments: object) -> T:
        """Run `work` on a thread of the pool, in order of arrival. It is refused if it queues for too long."""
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
            submit = _submit_to_daemon_thread if pool == "slow" else self._threads.submit
            return await asyncio.wrap_future(submit(in_thread))


def _submit_to_daemon_thread(work: Callable[[], T]) -> Future[T]:
    """Run `work` on a daemon thread. Python waits for an executor's threads at exit, even through a long analysis."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run, name="slow", daemon=True).start()
    return future
