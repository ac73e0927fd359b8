"""Kept only until the console has moved to daemon.workers."""

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from equipoise.errors import Unavailable

T = TypeVar("T")

LONGEST_KEY = 255
PADDED_BYTES = 2048


class WorkerPool:
    """Threads that take requests in order of arrival. One that has queued for too long is turned away."""

    def __init__(self, name: str, threads: int, patience_seconds: float) -> None:
        self._pool = ThreadPoolExecutor(threads, name)
        self._patience = patience_seconds

    async def run(self, work: Callable[..., T], *arguments: object) -> T:
        deadline = time.monotonic() + self._patience

        def in_time() -> T:
            if time.monotonic() > deadline:
                raise Unavailable("The service is busy. Send the same request again shortly.")
            return work(*arguments)

        return await asyncio.get_running_loop().run_in_executor(self._pool, in_time)


def new_lanes() -> dict[str, WorkerPool]:
    return {
        "quick": WorkerPool("quick", 32, 10),
        "slow": WorkerPool("slow", 4, 60),
        "monitoring": WorkerPool("monitoring", 2, 2),
    }
