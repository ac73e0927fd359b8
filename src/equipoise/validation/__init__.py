"""Checks that this installation runs a design as it is written. A unit files the report before the trial opens."""

import platform
import sqlite3
from collections.abc import Iterator
from datetime import UTC, datetime
from importlib.metadata import version

from equipoise.design import Design, describe, design_hash
from equipoise.reports.pages import render
from equipoise.validation import allocating, known_answers, operating, stopping
from equipoise.validation.results import Check, Section, Validation

__all__ = ["Validation", "validate", "validation_report"]

PACKAGES = ("equipoise", "numpy", "scipy", "SQLAlchemy", "msgspec", "pydantic", "cryptography")


def validate(design: Design) -> Validation:
    """Rehearse the design in scratch homes, which are then deleted. No real home or database is touched."""
    parts = [
        ("Known answers", known_answers.METHOD, known_answers.known_answers()),
        ("Allocation before any outcome", allocating.BEFORE_OUTCOMES, allocating.before_outcomes(design)),
    ]
    if design.allocation.adaptive:
        parts.append(("Adaptive allocation", allocating.AFTER_OUTCOMES, allocating.after_outcomes(design)))
    if design.stopping:
        parts.append(("Stopping rules", stopping.METHOD, stopping.stopping_rules(design)))
        parts.append(("Verdicts that wait", stopping.WAITING, stopping.waiting_verdicts(design)))
    parts.append(("Masking and unblinding", operating.MASKING, operating.masking_routes(design)))
    parts.append(("Backup and restore", operating.RESTORING, operating.backup_and_restore(design)))

    sections = [Section(title, method, list(_until_an_error(checks))) for title, method, checks in parts]
    sections = [section for section in sections if section.checks]
    results = [check.passed for section in sections for check in section.checks]
    system = {"Python": platform.python_version(), "SQLite": sqlite3.sqlite_version, "Platform": platform.platform()}
    return Validation(
        ok=all(results),
        trial=design.id,
        title=design.title,
        design_hash=design_hash(design),
        at=datetime.now(UTC),
        versions={name: version(name) for name in PACKAGES} | system,
        passed=results.count(True),
        failed=results.count(False),
        sections=sections,
    )


def validation_report(design: Design, validation: Validation) -> str:
    """One printable page of HTML."""
    return render("audit/validation.html", validation=validation, design=describe(design))


def _until_an_error(checks: Iterator[Check]) -> Iterator[Check]:
    """Turns any error into a failed check, so that the other sections still run."""
    try:
        yield from checks
    except Exception as error:
        yield Check("The section runs to its end", "no error", f"{type(error).__name__}: {error}", False)
