import pytest

from equipoise.service.connectors.redcap import client
from tests.service.connectors.stand_in import TOKEN
from tests.service.connectors.study import Study, example_server


@pytest.fixture
def server(clock, monkeypatch):
    monkeypatch.setenv("REDCAP_TOKEN", TOKEN)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(client, "REQUESTS_PER_SECOND", 10_000)
    with example_server(clock) as stand_in:
        yield stand_in


@pytest.fixture
def study(home, server):
    return Study(home, server)
