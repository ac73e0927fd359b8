"""The connector from outside: its commands, its trigger, and its job in a real daemon."""

import os
from pathlib import Path

import pytest
import tomli_w

import equipoise
from equipoise.service.connectors import redcap
from equipoise.service.connectors.redcap import store
from equipoise.service.nightly import run_nightly
from tests.cli.conftest import cli  # noqa: F401
from tests.daemon.serving import Daemon, eventually, in_process
from tests.service.connectors.stand_in import TOKEN
from tests.service.connectors.study import EXAMPLE, Study, example_mapping
from tests.trials import assert_sound


def trigger(record):
    """As REDCap sends it."""
    return {
        "project_id": "12",
        "record": record,
        "instrument": "enrolment",
        "enrolment_complete": "2",
        "username": "jo",
    }


def test_only_the_trigger_s_own_url_queues_a_record_and_repeats_merge(study):
    path = study.status().trigger_path
    with in_process(study.home) as api:
        for forged in (path[:-1], path.partition("?")[0], path.replace("trials/redcap", "trials/other")):
            assert api.client.post(forged, data=trigger("2")).status_code == 403
        assert api.client.post(path, data={}).json()["field"] == "record"
        assert [api.client.post(path, data=trigger("a b&c")).status_code for _ in range(3)] == [202] * 3
        assert path.partition("=")[2] not in str(api.log)
        api.add("ann", "coordinator", trial="redcap")
        assert api.get("ann", "/v1/trials/redcap/redcap").json()["project_id"] == 12
    assert store.Store(study.home, "redcap").take_triggers() == ["a b&c"]


def test_forged_doubled_and_lost_triggers_and_a_kill_leave_one_assignment_each(tmp_path, server, monkeypatch):
    with equipoise.open_home(tmp_path / "live") as home:
        study = Study(home, server)
        study.enrol("lost")
        with Daemon(home.path, os.environ.copy()) as daemon, daemon.wait().client() as client:
            eventually(lambda: study.status().polled_at)
            study.enrol("unfinished", status=0)
            study.enrol("1")
            for record in ("invented", "unfinished", "1", "1"):
                client.post(study.status().trigger_path, data=trigger(record)).raise_for_status()
            eventually(lambda: study.answer("1")[0])

            def kill_after_the_draw(form):
                if "killed" in study.randomized():
                    daemon.kill()

            server.before_request = kill_after_the_draw
            study.enrol("killed")
            client.post(study.status().trigger_path, data=trigger("killed"))
            eventually(lambda: daemon.process.poll())
        assert study.answer("killed")[0] == ""
        monkeypatch.setattr(store, "LEASE_SECONDS", 0)
        assert study.poll() == []
        assert (
            [name for name in study.randomized() if study.is_answered(name)]
            == study.randomized()
            == ["1", "killed", "lost"]
        )
        assert list(server.records) == ["lost", "unfinished", "1", "killed"]
        assert TOKEN not in str(daemon.log)
        assert not [path for path in home.path.rglob("*") if path.is_file() and TOKEN.encode() in path.read_bytes()]
        assert_sound(home, study.trial)


@pytest.mark.parametrize(("is_down", "kind"), [(False, "redcap"), (True, "redcap-unread")])
def test_the_nightly_check_reconciles_the_project(study, is_down, kind):
    study.enrol("1")
    redcap.poll(study.home, "redcap")
    del study.server.records["1"]
    study.server.is_down = is_down
    run = run_nightly(study.home, force=True)
    assert (run.ok, kind in [notice.kind for notice in run.summary.notices]) == (True, True)


def test_the_commands_take_a_project_from_a_draft_to_its_problem_list(cli, server):  # noqa: F811
    cli("trial start", EXAMPLE / "design.toml")
    assert "not connected" in cli("redcap status redcap").out
    cli("redcap new redcap map.toml --url", server.url)
    assert "exists" in cli.refusal("redcap new redcap map.toml --url", server.url)
    assert "2 problems" in cli.refusal("redcap connect redcap map.toml")
    Path("map.toml").write_text(tomli_w.dumps(example_mapping(server)))
    assert "/v1/trials/redcap/redcap/trigger?key=" in cli("redcap connect redcap map.toml").out
    server.save("1", "enrolment", "baseline_arm_1", randomize=1, severity=1)
    assert "1 (refused): Not randomized. The record is in no data access" in cli("redcap sync redcap", status=1).out
    assert cli.json("redcap status redcap", status=1)["problems"][0]["record"] == "1"
    assert "Disconnected" in cli("redcap disconnect redcap --reason done").out
