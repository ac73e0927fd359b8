"""Uploading the posterior draws of an outside model. Its file, dry run and plan are those of any import."""

import re
from collections.abc import Iterator
from datetime import datetime
from hashlib import sha256
from pathlib import Path

import msgspec

from equipoise.design.files import read_bytes
from equipoise.errors import Refused
from equipoise.intake import MAX_BYTES, ProgressCallback, Reading, Source
from equipoise.service.operations.context import TrialContext
from equipoise.service.operations.importing import Imported, read_file, require_plan
from equipoise.service.permissions import Action
from equipoise.trial.commands import looks
from equipoise.trial.commands.running import Step
from equipoise.trial.state.external import stored_form
from equipoise.trial.state.trial_state import TrialState
from equipoise.trial.views.consequences import Consequences, consequences, rehearse
from equipoise.trial.views.status import preview


def import_draws(
    trial: TrialContext,
    source: Source,
    reading: Reading | None = None,
    *,
    data_as_of: int | None = None,
    model_file: Path | str | None = None,
    software: str | None = None,
    diagnostics: str | None = None,
    dry_run: bool = False,
    plan: str | None = None,
    progress: ProgressCallback | None = None,
) -> Imported:
    """Upload posterior draws, and take a look with them. If that gives a binding verdict, the upload is signed.

    `data_as_of` is the seq of the export that the model was fitted to; by default, the log's head.
    `model_file` is a Path, whose name and SHA-256 are logged, or else those two as text.
    """
    from equipoise.intake.draws import read_draws, require_enough_draws

    table = read_file(trial, Action.STEER, read_draws, source, reading, progress)
    content, before = stored_form(table), trial.log.copy_of_state()
    looks.check_upload(before, table, data_as_of)
    require_enough_draws(before.design, table)
    about = {"model_file": _name_and_hash(model_file), "software": software, "diagnostics": diagnostics}

    def upload(state: TrialState, now: datetime) -> Iterator[Step]:
        return looks.upload_draws(state, now, table, content, data_as_of, **about)

    status, expected = preview(before, trial.log.clock(), upload)
    is_signed = bool(expected.verdicts and before.design.allocation.binding)
    if dry_run:
        trial.log_read("preview of draws")
        is_new = next(upload(before, trial.log.clock()), None) is not None
        return Imported(
            rows=len(table.values),
            dry_run=True,
            changes={"DrawsUploaded": 1} if is_new else {},
            plan=_draws_digest(content, expected),
            status=status,
            consequences=expected,
            needs_signature=is_signed,
        )

    def command(state: TrialState, now: datetime) -> Iterator[Step]:
        if plan is not None and next(upload(state, now), None):
            latest = expected if state.seq == before.seq else consequences(state, rehearse(state, now, upload))
            require_plan(plan, _draws_digest(content, latest))
        yield upload

    stored, _ = trial.log.write(trial.caller, Action.ENACT_VERDICT if is_signed else None, command, content)
    return Imported(len(table.values), False, stored.changes, receipt=stored.receipt)


def _name_and_hash(model_file: Path | str | None) -> str | None:
    """The model file's name and SHA-256. Text is never taken as a path, because it may come from a remote caller."""
    if isinstance(model_file, Path):
        return f"{model_file.name} {sha256(read_bytes(model_file, MAX_BYTES)).hexdigest()}"
    if model_file and not re.fullmatch(r".+ [0-9a-f]{64}", model_file):
        raise Refused("Give the model's file as its name, a space and its SHA-256.", field="model_file")
    return model_file


def _draws_digest(content: bytes, expected: Consequences) -> str:
    """The plan of an upload. Of each verdict it covers only the result, since its seq moves with every other event."""
    effects = msgspec.structs.replace(expected, verdicts=[], lapses=[])
    verdicts = [(each.rule, each.arms, each.fate) for each in (*expected.verdicts, *expected.lapses)]
    return sha256(content + msgspec.json.encode([effects, verdicts])).hexdigest()
