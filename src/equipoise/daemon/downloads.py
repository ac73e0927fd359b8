"""Files that the API and the console offer for download."""

from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO
from zipfile import ZIP_DEFLATED, ZipFile

from starlette.responses import Response, StreamingResponse

from equipoise.analysis import Analysis
from equipoise.audit.seals import Anchors
from equipoise.service.trial import Trial

CHUNK_BYTES = 1 << 20


class Download(StreamingResponse):
    """A file that is written whole before any of it is sent, so that a failure is a refusal and never half a download.

    FastAPI reads the default of `status_code` for the OpenAPI document.
    """

    def __init__(self, name: str, write: Callable[[IO[bytes]], object], status_code: int = 200) -> None:
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}

        def chunks() -> Iterator[bytes]:
            with TemporaryFile() as file:
                write(file)
                headers["Content-Length"] = str(file.tell())
                file.seek(0)
                yield b""
                yield from iter(lambda: file.read(CHUNK_BYTES), b"")

        content = chunks()
        next(content)  # writes the file now; the generator deletes it when the download ends or is abandoned
        super().__init__(content, status_code, headers)


class ZipDownload(Download):
    media_type = "application/zip"


class CsvDownload(Download):
    media_type = "text/csv"


class HtmlDownload(Download):
    media_type = "text/html"


def audit_report(trial: Trial, anchors: Anchors | None = None) -> Response:
    return HtmlDownload(f"{trial.id}-audit.html", lambda file: file.write(trial.audit_report(anchors)[1].encode()))


def analysis_report(trial: Trial, analysis: Analysis) -> Response:
    from equipoise.reports.analysis import analysis_report as report_of  # loads matplotlib

    return HtmlDownload(f"{trial.id}-analysis.html", lambda file: file.write(report_of(analysis).encode()))


def bundle(trial: Trial, as_of: int | None = None) -> Response:
    return ZipDownload(f"{trial.id}.zip", lambda file: trial.export_bundle(file, as_of))


def table(trial: Trial, as_of: int | None = None) -> Response:
    return CsvDownload(f"{trial.id}.csv", lambda file: trial.export_csv(file, as_of))


def stan_model(trial: Trial, as_of: int | None = None, target: str | None = None) -> Response:
    def write(file: IO[bytes]) -> None:
        with TemporaryDirectory() as folder, ZipFile(file, "w", ZIP_DEFLATED) as archive:
            trial.export_stan(folder, as_of, target)
            for path in sorted(Path(folder).iterdir()):
                archive.write(path, path.name)

    return ZipDownload(f"{trial.id}-stan.zip", write)
