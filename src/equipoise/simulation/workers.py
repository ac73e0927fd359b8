"""Running jobs on every core, or on any executor, with the answers in the order of the jobs."""

import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future
from contextlib import contextmanager, suppress
from typing import Any, TypeVar

from equipoise.errors import Refused, Unavailable

T = TypeVar("T")

MAX_WORKERS = 1024
WORTH_SHARING = 2.0
"""Seconds. Less work than this is done here, since starting other processes would take about as long."""
SUBMITTED_AT_ONCE = 1024


def in_order(
    jobs: Iterable[Callable[[], T]], workers: int | None, executor: Executor | None
) -> Generator[T, None, None]:
    """Yields each job's answer. `workers` counts the processes, this one included, and is by default one a core."""
    if workers is not None and (not isinstance(workers, int) or not 1 <= workers <= MAX_WORKERS):
        raise Refused(f"workers must be a whole number from 1 to {MAX_WORKERS:,}, not {workers!r:.40}")
    if executor is not None:
        return _submitted(jobs, executor)
    return _shared(jobs, workers)


@contextmanager
def cluster_executor(address: str) -> Iterator[Executor]:
    """An executor on the Dask cluster whose scheduler is at `address`. Its workers need Equipoise too."""
    try:
        from distributed import Client
    except ImportError:
        raise Refused("a cluster needs Dask: pip install 'equipoise[cluster]'") from None
    connect: Any = Client
    try:
        client = connect(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise Unavailable(f"cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        yield client.get_executor(pure=False)


def on_one_core(job: Callable[[], T]) -> T:
    """Runs a job with one BLAS thread. More would compete with the other workers, and can move the last digits."""
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1):
        return job()


def _submitted(jobs: Iterable[Callable[[], T]], executor: Executor) -> Generator[T, None, None]:
    pending: deque[Future[T]] = deque()
    try:
        for job in jobs:
            pending.append(executor.submit(on_one_core, job))
            if len(pending) >= SUBMITTED_AT_ONCE:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()


def _shared(jobs: Iterable[Callable[[], T]], workers: int | None) -> Generator[T, None, None]:
    """Runs jobs in this process until they show that the rest are worth sharing.

    If another process dies, the jobs that have no answer yet run here too.
    """
    waiting, done, start = deque(jobs), 0, time.monotonic()
    while waiting and (workers == 1 or len(waiting) < 2 or not _worth_sharing(start, done, len(waiting))):
        yield on_one_core(waiting.popleft())
        done += 1
    if waiting:
        from loky import ProcessPoolExecutor, cpu_count

        if others := min(workers or cpu_count(), len(waiting)) - 1:
            pool = ProcessPoolExecutor(others, env={"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"})
            try:
                with suppress(BrokenExecutor):
                    for answer in _alongside(deque(waiting), pool, others):
                        waiting.popleft()
                        yield answer
            finally:
                pool.shutdown(kill_workers=bool(waiting))
    yield from map(on_one_core, waiting)


def _alongside(jobs: deque[Callable[[], T]], pool: Executor, processes: int) -> Iterator[T]:
    """This process takes its share of the jobs, so no time is lost while the pool's processes start.

    The pool is topped up only between this process's own jobs, so each process gets a spare job while many are left.
    """
    answers: deque[Future[T]] = deque()
    while jobs:
        wanted = processes * (2 if len(jobs) > 2 * processes + 1 else 1)
        if len(jobs) > 1 and sum(not answer.done() for answer in answers) < wanted:
            answers.append(pool.submit(on_one_core, jobs.popleft()))
        else:
            answers.append(Future())
            answers[-1].set_result(on_one_core(jobs.popleft()))
        while answers and answers[0].done():
            yield answers.popleft().result()
    yield from (answer.result() for answer in answers)


def _worth_sharing(start: float, done: int, left: int) -> bool:
    return done > 0 and (time.monotonic() - start) / done * left > WORTH_SHARING
