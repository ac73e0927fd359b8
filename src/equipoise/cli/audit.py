"""The audit of a trial or of a bundle."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from equipoise.cli.invocation import Report, check_output, trial_of, write_report
from equipoise.cli.printing import BAD, GOOD, NOTE, Answer, Page, counted, progress_bar
from equipoise.errors import Refused

if TYPE_CHECKING:
    from equipoise.audit.seals import Anchors
    from equipoise.audit.verify import Audit
    from equipoise.trial.state.projection import Finding

LISTED = 30


def audit(
    context: Context,
    trial: Annotated[str | None, Argument(metavar="TRIAL", help="A trial in the home.")] = None,
    bundle: Annotated[Path | None, Option(metavar="FILE", help="An exported bundle. It needs no home.")] = None,
    checkpoints: Annotated[
        list[Path] | None, Option("--checkpoint", metavar="FILE", help="A checkpoint that you kept.")
    ] = None,
    fingerprints: Annotated[
        list[str] | None, Option("--fingerprint", metavar="HEX", help="The fingerprint of a key that you trust.")
    ] = None,
    receipts: Annotated[
        list[str] | None, Option("--receipt", metavar="HEX", help="A receipt to find in the log.")
    ] = None,
    report: Report = None,
) -> Answer:
    """Verify a trial's whole log, and re-derive every decision. Unblinded."""
    from equipoise.audit.seals import Anchors, read_checkpoint

    check_output(report, bundle, *checkpoints or ())
    anchors = Anchors((), [read_checkpoint(path) for path in checkpoints or ()], fingerprints or (), receipts or ())
    with progress_bar("Auditing"):
        if trial is not None and bundle is None:
            handle = trial_of(context, trial)
            found, html = handle.audit_report(anchors) if report else (handle.audit(anchors), "")
        elif bundle is not None and trial is None:
            found, html = _audit_bundle(bundle, anchors, reported=report is not None)
        else:
            raise Refused("Give either TRIAL or --bundle FILE.")
    page = audit_page(found)
    if report:
        write_report(report, html)
        page.heading(f"Wrote {report}.")
    return Answer(found, page, fault=not found.ok)


def _audit_bundle(bundle: Path, anchors: "Anchors", *, reported: bool) -> "tuple[Audit, str]":
    if reported:
        from equipoise.reports.audit import bundle_report

        return bundle_report(bundle, anchors)
    from equipoise.audit.bundle import audit_bundle

    return audit_bundle(bundle, anchors), ""


def audit_page(found: "Audit") -> Page:
    covered = f"{counted(found.events, 'event')} and {counted(found.decisions, 'decision')}"
    if found.ok:
        page = Page().line(f"PASSED. The audit of {found.trial} found no fault in {covered}.", GOOD)
    else:
        page = Page().line(f"FAILED. The audit of {found.trial} found {counted(len(found.findings), 'fault')}.", BAD)
        add_findings(page.heading("The first wrong event", BAD), found.findings[:1])
    for heading, findings in (
        ("Further faults", found.findings[1:]),
        ("Headlines: these are allowed, but an inspector should read them", found.headlines),
        ("Warnings: these may be chance", found.warnings),
    ):
        if findings:
            add_findings(page.heading(heading, NOTE), findings)
    page.heading("What was checked").fields(
        {
            "Events": found.events,
            "Head": found.head,
            "Decisions re-derived": found.decisions,
            "Imported, not drawn here": found.imported or None,
            "By hand, not drawn here": found.manual or None,
            "Looks": found.looks,
            "Written by": [f"{name or 'log format 1'} from event {seq}" for seq, name in found.releases],
            "Key fingerprints": found.fingerprints,
            "Checkpoints verified": found.checkpoints,
        }
    )
    for receipt, seq in found.receipts.items():
        page.line(f"  The receipt {receipt} is {f'that of event {seq}' if seq else 'not in the log'}.")
    if found.decisions:
        rows = ([arm, drawn.actual, f"{drawn.expected:,.1f}"] for arm, drawn in found.arms.items())
        page.line().table(["Arm", "Drawn", "Expected from the weights"], rows)
    if found.uncovered:
        page.line().paragraph(
            f"No checkpoint that you kept covers the last {counted(found.uncovered, 'event')}. Only such a "
            "checkpoint (--checkpoint) shows that a log was not cut short or rewritten whole."
        )
    return page


def add_findings(page: Page, findings: "Sequence[Finding]") -> Page:
    for finding in findings[:LISTED]:
        page.paragraph(f"Event {finding.seq} ({finding.kind}): {finding.message}", indent="  - ")
    if len(findings) > LISTED:
        page.line(f"  and {len(findings) - LISTED:,} more, which --json lists")
    return page
