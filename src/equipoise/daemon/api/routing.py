"""Kept only until the console has moved to daemon.admission and daemon.downloads."""

from types import SimpleNamespace
from typing import Any

from equipoise.daemon.admission import NOBODY as NOBODY
from equipoise.daemon.admission import Audience as Audience


def Call(state: Any, caller: Any, path: Any) -> Any:
    return SimpleNamespace(trial=state.home.trial(path["trial"], caller))
