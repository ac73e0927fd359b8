"""Sharing one query or one commit among many threads, which costs little more than doing it for one."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Generic, TypeVar

Request = TypeVar("Request")
Answer = TypeVar("Answer")


class GroupCommit(Generic[Request, Answer]):
    """Calls that arrive while `work` runs are served by its next run, in order, on the thread of one of them.

    So each answer comes from a run that began after its call. If a run raises, all of its calls do.
    """

    def __init__(self, work: Callable[[list[Request]], Sequence[Answer]]) -> None:
        self._work = work
        self._changed = threading.Condition()
        self._waiting: list[tuple[Request, Future[Answer]]] = []
        self._running = False

    def __call__(self, request: Request) -> Answer:
        answer: Future[Answer] = Future()
        with self._changed:
            self._waiting.append((request, answer))
            self._changed.wait_for(lambda: not self._running or answer.done())
            if answer.done():
                return answer.result()
            calls, self._waiting, self._running = self._waiting, [], True
        try:
            for (_, future), result in zip(calls, self._work([request for request, _ in calls]), strict=True):
                future.set_result(result)
        except BaseException as error:
            for _, future in calls:
                if not future.done():
                    future.set_exception(error)
        finally:
            with self._changed:
                self._running = False
                self._changed.notify_all()
        return answer.result()
