from functools import cache

import pytest

from tests.daemon.console.visitors import Visitor
from tests.daemon.serving import enrolment


@pytest.fixture
def as_(api):
    """The visitor who is signed in to that account."""
    if "safety" not in api.tokens:
        api.add("safety", "safety")
    return cache(lambda name: Visitor(api.client.app, name))


@pytest.fixture
def trial(api):
    """Masked by kits, with two participants at leeds."""
    trial = api.start()
    for participant in ("P-1", "P-2"):
        trial.randomize(**enrolment(participant))
    return trial
