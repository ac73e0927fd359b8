import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from equipoise.service.store.group_commit import GroupCommit
from tests.daemon.serving import eventually


def test_calls_that_arrive_during_a_run_share_the_next_and_each_gets_its_own_answer():
    runs, release = [], threading.Event()

    def double(numbers):
        runs.append(sorted(numbers))
        release.wait(30)
        return [2 * number for number in numbers]

    together = GroupCommit(double)
    with ThreadPoolExecutor(4) as pool:
        calls = [pool.submit(together, 1)]
        eventually(lambda: runs)
        calls += [pool.submit(together, number) for number in (2, 3, 4)]
        eventually(lambda: len(together._waiting) == 3)
        release.set()
    assert [call.result() for call in calls] == [2, 4, 6, 8]
    assert runs == [[1], [2, 3, 4]]


def test_a_run_that_fails_does_not_stop_the_next():
    together = GroupCommit(lambda numbers: [1 / number for number in numbers])
    with pytest.raises(ZeroDivisionError):
        together(0)
    assert together(4) == 0.25
