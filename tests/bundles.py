"""Unpacking, forging and packing bundles, with the standard library alone."""

import io
import json
from hashlib import sha256
from zipfile import ZIP_DEFLATED, ZipFile

from tests.trials import csv, design, run


def exported(trial, as_of=None):
    """The bundle's files, by name."""
    file = io.BytesIO()
    trial.export_bundle(file, as_of)
    with ZipFile(file) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def packed(folder, files, compression=ZIP_DEFLATED):
    """None leaves a file out."""
    with ZipFile(path := folder / "bundle.zip", "w", compression) as archive:
        for name, content in files.items():
            if content is not None:
                archive.writestr(name, content)
    return path


def parsed(lines):
    return [json.loads(line) for line in lines.splitlines()]


def as_lines(items):
    return "".join(json.dumps(item) + "\n" for item in items).encode()


def events_of(files):
    return [json.loads(line["body"]) for line in parsed(files["events.jsonl"])]


def chained(trial, events):
    previous, records = sha256(f"trial/{trial}".encode()).hexdigest(), []
    for seq, event in enumerate(events, 1):
        body = json.dumps(event, separators=(",", ":"), ensure_ascii=False)
        records.append((seq, body, previous := sha256((previous + body).encode()).hexdigest()))
    return records


def with_manifest(files, **changes):
    return files | {"manifest.json": json.dumps(json.loads(files["manifest.json"]) | changes).encode()}


def with_records(files, records, checkpoints=()):
    """As a careful forger would, with the manifest and the keys made to agree."""
    named = [(seq, json.loads(body)["data"].get("public_key")) for seq, body, _ in records if "public_key" in body]
    keys = [{"seq": seq, "public_key": key, "fingerprint": _fingerprint(key)} for seq, key in named]
    files = with_manifest(files, events=records[-1][0], head=records[-1][2], checkpoints=len(checkpoints))
    return files | {
        "events.jsonl": as_lines({"seq": seq, "body": body, "hash": digest} for seq, body, digest in records),
        "checkpoints.jsonl": as_lines(checkpoints),
        "keys.jsonl": as_lines(keys),
    }


def eventful_trial(home):
    """Uploaded draws, then the built-in model, with a correction, a change of key and an unblinded read."""
    drop = {"when": "best", "below": 0.01, "then": "drop"}
    rule = {"posterior": "external", "update_every": None, "binding": False}
    trial = home.start_trial(design(allocation=rule, stopping=[drop]))
    run(trial, 4, lambda number, arm: {"response": number % 2})
    trial.import_draws(
        csv(("A.response", "B.response"), *((0.6 - 0.2 * (i % 4 == 3), 0.5 + i / 1e6) for i in range(600)))
    )
    run(trial, 2, start=5)
    trial.checkpoint()
    home.rotate_key("Yearly")
    trial.amend(design(allocation={"binding": False}, stopping=[drop]), reason="Back to the built-in model")
    run(trial, 3, lambda number, arm: {"response": 1}, start=7)
    trial.record_outcomes("P1", {"response": 0}, "Mal lu, d'après la source\u2028\n第二")
    trial.retract_outcomes("P2", ["response"], "Wrong record")
    trial.mark_duplicate("P4", "P3", "Registered twice")
    trial.status()
    trial.close("Outcomes lost")
    return trial


def _fingerprint(key):
    try:
        return sha256(bytes.fromhex(key)).hexdigest()
    except (TypeError, ValueError):
        return ""
