"""The stand-in speaks REDCap's protocol well enough for PyCap, a client that was written against real servers."""

import pytest

from tests.service.connectors.stand_in import TOKEN
from tests.service.connectors.study import BASELINE, DAY_28

pycap = pytest.importorskip("redcap")


def test_pycap_reads_and_writes_a_longitudinal_project(server, clock):
    project = pycap.Project(server.url, TOKEN)
    assert (project.def_field, project.is_longitudinal) == ("record_id", True)
    assert project.export_project_info()["project_id"] == 12
    assert [group["unique_group_name"] for group in project.export_dags()] == ["leeds", "york"]
    assert project.export_repeating_instruments_events()[0]["form_name"] == "pain_diary"
    diary = {"redcap_repeat_instrument": "pain_diary", "redcap_repeat_instance": 2, "pain": "4"}
    rows = [{"redcap_event_name": BASELINE, "severity": "2"}, {"redcap_event_name": DAY_28, **diary}]
    assert project.import_records([{"record_id": "7", **row} for row in rows]) == {"count": 1}
    project.import_records([{"record_id": "7", "redcap_event_name": BASELINE, "severity": ""}])

    exported = project.export_records(fields=["severity", "pain"])
    keys = ("record_id", "redcap_event_name", "redcap_repeat_instance", "severity", "pain")
    assert [[row[key] for key in keys] for row in exported] == [["7", BASELINE, "", "2", ""], ["7", DAY_28, 2, "", "4"]]
    clock.advance(hours=1)
    assert project.export_records(date_begin=clock.now) == []
    assert project.delete_records(["7"]) == 1


def test_pycap_sees_the_stand_in_s_errors(server):
    with pytest.raises(pycap.RedcapError, match="do not have permissions"):
        pycap.Project(server.url, "F" * 32).export_metadata()
    with pytest.raises(pycap.RedcapError, match="not found in the project"):
        pycap.Project(server.url, TOKEN).import_records([{"record_id": "1", "absent": "1"}])
