import io
import json
import subprocess
import sys
import tracemalloc
from hashlib import sha256
from zipfile import ZIP_BZIP2, ZIP_DEFLATED, ZIP_STORED, ZipFile

import pytest

import equipoise
from equipoise.audit.bundle import audit_bundle, open_bundle
from equipoise.errors import NotFound, Refused, TooLarge
from tests.bundles import as_lines, eventful_trial, events_of, exported, packed, parsed, with_manifest
from tests.trials import Clock, behind_the_guards, design, records, run


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    with equipoise.open_home(tmp_path_factory.mktemp("home"), clock=Clock()) as home:
        trial = eventful_trial(home)
        return exported(trial), records(home, trial), trial.audit()


@pytest.fixture
def files(made):
    return made[0]


def found(tmp_path, files):
    return [(finding.seq, finding.kind) for finding in audit_bundle(packed(tmp_path, files)).findings]


def upload_of(files):
    return next(name for name in files if name.startswith("uploads/"))


def test_a_bundle_holds_each_body_as_it_was_hashed(made, files):
    assert [(line["seq"], line["body"], line["hash"]) for line in parsed(files["events.jsonl"])] == made[1]
    assert upload_of(files) == f"uploads/{sha256(files[upload_of(files)]).hexdigest()}.json"
    assert [key["fingerprint"] for key in parsed(files["keys.jsonl"])] == made[2].fingerprints
    assert json.loads(parsed(files["access.jsonl"])[-1]["body"])["data"]["what"] == "bundle export"


def test_a_bundle_audits_as_its_database_does(tmp_path, made, files):
    audit = audit_bundle(packed(tmp_path, files))
    assert audit == made[2]
    assert (audit.ok, audit.decisions, audit.unsealed, len(audit.fingerprints)) == (True, 9, 0, 2)


def test_an_open_bundle_can_be_read_twice_at_once(tmp_path, made, files):
    with open_bundle(packed(tmp_path, files)) as log:
        assert list(zip(log.records(), log.records(), strict=True)) == [(record, record) for record in made[1]]


def test_the_audit_of_a_bundle_loads_no_database_code(tmp_path, files):
    program = (
        "import sys; import equipoise.reports.audit; from equipoise.audit.bundle import audit_bundle;"
        "print(audit_bundle(sys.argv[1]).ok,"
        "[m for m in sys.modules if m.startswith(('sqlalchemy', 'equipoise.service'))])"
    )
    done = subprocess.run([sys.executable, "-c", program, packed(tmp_path, files)], capture_output=True, text=True)
    assert done.stdout == "True []\n", done.stderr


def each(change):
    return lambda files: {name: change(content) for name, content in files.items()}


REPACKINGS = {
    "in a folder, with a Mac's litter": lambda files: (
        {"trial/": b"", "trial/.DS_Store": b"\0", "__MACOSX/trial/._manifest.json": b"\0"}
        | {f"trial/{name}": files[name] for name in sorted(files)}
    ),
    "with backslashes": lambda files: {f"t/{name}".replace("/", "\\"): content for name, content in files.items()},
    "with CRLF": each(lambda content: content.replace(b"\n", b"\r\n") + b"\r\n"),
    "with a byte-order mark": each(lambda content: b"\xef\xbb\xbf" + content),
    "with no last line end": each(bytes.rstrip),
    "in another JSON spelling": lambda files: files | {"events.jsonl": as_lines(parsed(files["events.jsonl"]))},
}


@pytest.mark.parametrize("how", REPACKINGS)
def test_a_bundle_that_was_packed_again_still_verifies(tmp_path, made, files, how):
    assert audit_bundle(packed(tmp_path, REPACKINGS[how](files), ZIP_STORED)) == made[2]


@pytest.mark.parametrize("damage", [lambda line: line[3:], lambda line: line.replace(b"version", b"vers\xffon")])
def test_an_unreadable_line_is_a_finding_at_that_event_alone(tmp_path, files, damage):
    lines = files["events.jsonl"].split(b"\n")
    seq = next(seq for seq, event in enumerate(events_of(files), 1) if event["data"]["type"] == "OutcomesRetracted")
    lines[seq - 1] = damage(lines[seq - 1])
    findings = found(tmp_path, files | {"events.jsonl": b"\n".join(lines)})
    assert findings[:2] == [(seq, "hash"), (seq, "format")]
    assert (seq + 1, "hash") not in findings


@pytest.mark.parametrize(
    "field", ["events", "head", "reads", "reads_head", "accounts", "accounts_head", "checkpoints", "trial"]
)
def test_every_claim_of_the_manifest_is_checked(tmp_path, files, field):
    value = json.loads(files["manifest.json"])[field]
    assert found(tmp_path, with_manifest(files, **{field: value + 1 if isinstance(value, int) else value[::-1]}))


@pytest.mark.parametrize("name", ["access.jsonl", "checkpoints.jsonl", "keys.jsonl"])
@pytest.mark.parametrize(
    "damage",
    [
        lambda content: None,
        lambda content: content + b"rubbish\n",
        lambda content: content.split(b"\n", 1)[1],
        lambda content: b"\n".join(content.splitlines()[:-1]),
        lambda content: content.replace(b"1", b"2"),
    ],
)
def test_damage_to_any_other_file_is_a_finding(tmp_path, files, name, damage):
    assert found(tmp_path, files | {name: damage(files[name])})


def test_a_changed_read_breaks_the_access_log(tmp_path, files):
    changed = files | {"access.jsonl": files["access.jsonl"].replace(b"status", b"replay")}
    (finding,) = audit_bundle(packed(tmp_path, changed)).findings
    assert (finding.kind, finding.message) == ("access", "Entry 1 of the access log does not match its hash.")


@pytest.mark.parametrize("damage", [lambda content: None, lambda content: content.replace(b"0.6", b"0.7", 1)])
def test_lost_or_changed_draws_are_a_finding_at_their_upload(tmp_path, files, damage):
    seq = next(seq for seq, event in enumerate(events_of(files), 1) if "upload" in event["data"])
    findings = found(tmp_path, files | {upload_of(files): damage(files[upload_of(files)])})
    assert findings[0][0] == seq
    assert (seq, "upload") in findings


def test_a_stray_file_is_named_as_unverified(tmp_path, files):
    audit = audit_bundle(packed(tmp_path, files | {"results.csv": b"B won"}))
    assert audit.ok
    assert "'results.csv' is no part of the log" in audit.warnings[0].message


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda files: files | {"manifest.json": None}, "must hold one manifest.json"),
        (lambda files: files | {"copy/manifest.json": files["manifest.json"]}, "and has 2"),
        (lambda files: files | {"manifest.json": b"[" * 100_000}, "manifest.json cannot be read"),
        (lambda files: files | {"events.jsonl": None}, "lacks events.jsonl"),
        (lambda files: files | {"Events.jsonl": b""}, "two files of the same name"),
        (lambda files: with_manifest(files, version=3, more=1), "later release"),
        (lambda files: with_manifest(files, verified=True), "unknown field"),
    ],
)
def test_an_archive_that_is_no_bundle_is_refused(tmp_path, files, change, cause):
    with pytest.raises(Refused, match=cause):
        audit_bundle(packed(tmp_path, change(files)))


def test_an_unreadable_file_is_refused(tmp_path, files):
    whole = (path := packed(tmp_path, files, ZIP_STORED)).read_bytes()
    for content in (b"", b"participant,arm\n", whole[: len(whole) // 2], whole.replace(b"LookTaken", b"LookTakem", 1)):
        path.write_bytes(content)
        with pytest.raises(Refused, match="cannot be read as a bundle"):
            audit_bundle(path)
    with pytest.raises(Refused, match="plain ZIP"):
        audit_bundle(packed(tmp_path, files, ZIP_BZIP2))
    with pytest.raises(NotFound, match="Pack the folder"):
        audit_bundle(tmp_path)


@pytest.mark.parametrize(
    ("name", "filler"),
    [("events.jsonl", b" "), ("events.jsonl", b"\n"), ("keys.jsonl", b"x"), ("manifest.json", b" "), (None, b" ")],
)
def test_a_file_that_swells_is_refused_without_being_held(tmp_path, files, name, filler):
    name = name or upload_of(files)
    path = packed(tmp_path, files | {name: None})
    with ZipFile(path, "a", ZIP_DEFLATED, compresslevel=1) as archive, archive.open(name, "w") as member:
        for _ in range(60):
            member.write(filler * 2**20)
    tracemalloc.start()
    try:
        with pytest.raises(TooLarge):
            audit_bundle(path)
        assert tracemalloc.get_traced_memory()[1] < 45 * 2**20
    finally:
        tracemalloc.stop()


def test_an_export_signs_the_head_and_goes_on_without_the_key(tmp_path, home):
    trial, path = home.start_trial(design()), tmp_path / "trial.zip"
    run(trial, 2)
    assert trial.export_bundle(path).notes == []
    assert audit_bundle(path).unsealed == 0
    trial.record_outcomes("P1", {"response": 1})
    (home.path / "key").unlink()
    assert "No fresh checkpoint" in trial.export_bundle(path).notes[0]
    assert (audit_bundle(path).ok, audit_bundle(path).unsealed) == (True, 1)


def test_a_bundle_as_of_an_earlier_event_verifies(tmp_path, home):
    trial = home.start_trial(design())
    run(trial, 3)
    trial.checkpoint()
    audit = audit_bundle(packed(tmp_path, exported(trial, as_of=3)))
    assert (audit.ok, audit.events, audit.decisions, audit.head) == (True, 3, 1, records(home, trial)[2][2])


def test_a_damaged_log_is_exported_with_its_damage(tmp_path, home):
    trial = home.start_trial(design())
    run(trial, 3)
    behind_the_guards(home.path / "ledger.db", "UPDATE events SET body = x'7b0aff' WHERE seq = 3")
    assert found(tmp_path, exported(trial))[0] == (3, "hash")


def test_a_bundle_can_go_down_a_pipe(tmp_path, home):
    class Pipe(io.RawIOBase):
        sent = b""

        def write(self, content):
            self.sent += content
            return len(content)

    home.start_trial(design()).export_bundle(pipe := Pipe())
    (tmp_path / "sent.zip").write_bytes(pipe.sent)
    assert audit_bundle(tmp_path / "sent.zip").ok
