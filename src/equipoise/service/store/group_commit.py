"""Doing for many threads at once what would cost as much for each: a query, or a durable commit."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Generic, TypeVar

Asked = TypeVar("Asked")
Given = TypeVar("Given")


class GroupCommit(Generic[Asked, Given]):
    """Calls that arrive while `work` runs are served by its next run, in order, on the thread of one of them.

    So each answer comes from a run that began after its call. If a run raises, all of its calls do.
    """

    def __init__(self, work: Callable[[list[Asked]], Sequence[Given]]) -> None:
        self._work = work
        self._changed = threading.Condition()
        self._waiting: list[tuple[Asked, Future[Given]]] = []
        self._running = False

    def __call__(self, asked: Asked) -> Given:
        answer: Future[Given] = Future()
        with self._changed:
            self._waiting.append((asked, answer))
            self._changed.wait_for(lambda: not self._running or answer.done())
            if answer.done():
                return answer.result()
            calls, self._waiting, self._running = self._waiting, [], True
        try:
            for (_, future), given in zip(calls, self._work([asked for asked, _ in calls]), strict=True):
                future.set_result(given)
        except BaseException as error:
            for _, future in calls:
                if not future.done():
                    future.set_exception(error)
        finally:
            with self._changed:
                self._running = False
                self._changed.notify_all()
        return answer.result()
