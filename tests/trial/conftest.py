import shutil
from pathlib import Path

import pytest

import equipoise
from equipoise.service.home import upgrade_database


@pytest.fixture
def awkward(tmp_path, clock):
    """A home of log format 1, whose trials hold what is refused today."""
    shutil.copytree(Path(__file__).parent / "awkward" / "home", tmp_path / "awkward")
    (tmp_path / "awkward" / "key").chmod(0o600)
    upgrade_database(tmp_path / "awkward")
    with equipoise.open_home(tmp_path / "awkward", clock=clock) as home:
        yield home
