import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from equipoise.design import load_design
from equipoise.errors import Unavailable
from equipoise.simulation import cluster_executor, simulate, workers
from equipoise.simulation.workers import in_order
from tests.allocation.designs import EXAMPLES

run = partial(simulate, load_design(EXAMPLES / "four-arm.toml"), EXAMPLES / "four-arm.scenarios.toml", 500, 7)


@pytest.fixture
def always_share(monkeypatch):
    monkeypatch.setattr(workers, "WORTH_SHARING", 0)


def die_unless(parent):
    if os.getpid() != parent:
        os._exit(1)
    return parent


def test_other_processes_give_the_same_numbers(always_share):
    here, there, first, second = in_order([os.getpid, os.getpid, partial(run, 1), partial(run, 1)], 3, None)
    assert here == os.getpid() != there
    assert first == second == run(1)


def test_this_process_is_one_of_the_workers(always_share):
    first, *others = in_order([os.getpid] * 9, 2, None)
    assert first == others[-1] == os.getpid()
    assert len(set(others)) == 2


def test_a_job_whose_process_dies_is_run_here(always_share):
    assert list(in_order([partial(die_unless, os.getpid())] * 3, 2, None)) == [os.getpid()] * 3


def test_an_error_in_a_job_reaches_the_caller():
    with pytest.raises(ValueError, match="invalid literal"):
        list(in_order([int, partial(int, "x")], 2, None))


def test_a_script_needs_no_main_guard(tmp_path):
    (tmp_path / "script.py").write_text(
        "import os\n"
        "from functools import partial\n"
        "from equipoise.simulation.workers import in_order\n"
        "import time\n"
        "print('started')\n"
        "def jobs():\n"
        "    return [job for _ in range(150) for job in (partial(time.sleep, 0.01), os.getpid)]\n"
        "print(any(pid not in (None, os.getpid()) for pid in in_order(jobs(), 2, None)))\n"
    )
    ran = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, check=True)
    assert (ran.stdout.split(), ran.stderr) == (["started", "True"], "")


def test_any_executor_gives_the_same_numbers():
    with ThreadPoolExecutor(3) as threads:
        assert run(executor=threads) == run(1)


def test_a_dask_cluster_gives_the_same_numbers():
    distributed = pytest.importorskip("distributed")
    settings = {"n_workers": 1, "threads_per_worker": 2, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(**settings) as cluster, cluster_executor(cluster.scheduler_address) as executor:
        assert run(executor=executor) == run(1)
        assert any(key.startswith("on_one_core") for key in cluster.scheduler.task_prefixes)


def test_an_address_that_is_not_one_is_refused():
    pytest.importorskip("distributed")
    with pytest.raises(Unavailable, match="cannot reach"), cluster_executor("nonsense://127.0.0.1"):
        pass
