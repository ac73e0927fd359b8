"""Writing a design file, and reading it back in words."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from equipoise.cli.printing import GOOD, NOTE, Answer, Page
from equipoise.errors import Conflict

if TYPE_CHECKING:
    from equipoise.design import Design

DesignFile = Annotated[Path, Argument(metavar="FILE", help="A design file.")]
KIND_HELP = (
    "Adaptive: best, threshold, utility, continuous, ordinal, survival, subgroups or external. "
    "Not adaptive: fixed, blocks or minimization."
)

design = Typer(help="Write a design file, or check one.")


@design.command()
def new(
    file: Annotated[Path | None, Argument(metavar="FILE", help="A new file. Without it, standard output.")] = None,
    kind: Annotated[str, Option("--kind", "--rule", metavar="KIND", help=KIND_HELP)] = "best",
) -> Answer:
    """Write a commented design with sound safeguards. No file is overwritten."""
    from equipoise.design import template

    text = template(kind)
    if file is None:
        return Answer({"kind": kind, "text": text}, Page([(line, "") for line in text.splitlines()]))
    try:
        with file.open("x", encoding="utf-8") as written:
            written.write(text)
    except FileExistsError:
        raise Conflict(f"{file} exists, and is left as it is. Choose another name.") from None
    page = Page().line(f"Wrote {file}.", GOOD)
    page.paragraph("Every number in it is an example. Edit it, then run `equipoise design check`.")
    return Answer({"kind": kind, "file": str(file)}, page)


@design.command()
def check(file: DesignFile) -> Answer:
    """Read a design back in plain words, or list all that is wrong with it."""
    from equipoise.design import load_design

    return in_words(load_design(file), f"{file} is a design that can run.")


def in_words(checked: "Design", title: str) -> Answer:
    """Describe a design in plain words, with its utilities and its cautions."""
    from equipoise.design import cautions, describe, design_hash, utility_table

    sections, utilities, risks = describe(checked), utility_table(checked), cautions(checked)
    page = Page().line(title, GOOD).fields({"Design hash": design_hash(checked)})
    for heading, sentences in sections:
        page.heading(heading)
        for sentence in sentences:
            page.paragraph(sentence)
        if heading == "Utility" and utilities:
            rows = ([*map(str, outcomes.values()), f"{utility:g}"] for outcomes, utility in utilities)
            page.line().table([*utilities[0][0], "Utility"], rows, left=0)
    if risks:
        page.heading("Cautions", NOTE)
    for risk in risks:
        page.paragraph(risk, indent="  - ")
    value = {
        "ok": True,
        "id": checked.id,
        "design_hash": design_hash(checked),
        "words": dict(sections),
        "utilities": [{"outcomes": outcomes, "utility": utility} for outcomes, utility in utilities],
        "cautions": risks,
        "design": checked.document(),
    }
    return Answer(value, page)
