"""Whatever is done to a bundle, its audit and its report end in a verdict or a refusal."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import equipoise
from equipoise.audit.bundle import audit_bundle, open_bundle
from equipoise.errors import Refused
from equipoise.reports.audit import bundle_report
from equipoise.versions import LaterRelease
from tests.bundles import chained, eventful_trial, events_of, exported, packed, with_records
from tests.trials import Clock

pytestmark = pytest.mark.usefixtures("capped")

ODD = [None, True, 0, -1, 2, 2**31, 2**63, 10**400, 0.5, -1e308, "", "A", "P3", "00", "<b>", [], [[]], [0], {}]
ODD += ["0001-01-01T00:00:00+23:00", "9999-12-31T23:59:59-23:00"]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fuzz")
    with equipoise.open_home(folder / "home", clock=Clock()) as home:
        return folder, exported(eventful_trial(home))


def spliced(data, content):
    start = data.draw(st.integers(0, len(content)))
    return content[:start] + data.draw(st.binary(max_size=4)) + content[start + data.draw(st.integers(0, 40)) :]


def damage_the_archive(data, folder, files):
    path = packed(folder, files)
    path.write_bytes(spliced(data, path.read_bytes()))
    passes_only_if_unchanged(path, files)


def damage_a_file(data, folder, files):
    name = data.draw(st.sampled_from(list(files)))
    passes_only_if_unchanged(packed(folder, files | {name: spliced(data, files[name])}), files)


def passes_only_if_unchanged(path, files):
    try:
        audit = audit_bundle(path)
    except Refused:
        return
    if audit.ok:
        with open_bundle(path) as log:
            assert [json.loads(body) for _, body, _ in log.records()] == events_of(files)


def forge_a_value(data, folder, files):
    """With every hash made good, so that the value gets as far as it can."""
    events = holder = events_of(files)
    key = data.draw(st.integers(0, len(events) - 1))
    while isinstance(holder[key], dict | list) and holder[key] and data.draw(st.integers(0, 7)) < 7:
        holder = holder[key]
        keys = sorted(holder, key=lambda name: name != "data") if isinstance(holder, dict) else range(len(holder))
        key = "data" if "data" in keys and data.draw(st.integers(0, 3)) < 3 else data.draw(st.sampled_from(keys))
    holder[key] = data.draw(st.sampled_from(ODD))
    path = packed(folder, with_records(files, chained("thompson", events)))
    try:
        audit, page = bundle_report(path)
    except LaterRelease:
        assert key in ("version", "algorithm") and holder[key] > 2
        return
    assert audit == audit_bundle(path)
    assert ("Audit passed" in page) == audit.ok


@pytest.mark.parametrize("scale", [1, pytest.param(150, marks=pytest.mark.campaign)])
@pytest.mark.parametrize(("damage", "examples"), [(damage_the_archive, 30), (damage_a_file, 30), (forge_a_value, 4)])
def test_no_damage_ends_in_a_traceback(original, damage, examples, scale):
    @settings(
        max_examples=examples * scale,
        derandomize=scale == 1,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(st.data())
    def check(data):
        damage(data, *original)

    check()
