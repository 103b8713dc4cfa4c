"""Importing an upload. The page is sent as the import goes, and so shows its progress without a script."""

import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from django.core.files.uploadedfile import UploadedFile
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.http.response import HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.template.loader import render_to_string
from django.views.decorators.http import require_POST

from dashboard.views.common import operator, reporting
from runs.core.errors import BadInput
from runs.core.text import one_line
from runs.models import Run
from runs.queries.imports import all_skipped
from runs.queries.runs import listed_runs
from runs.services.imported_runs import remove_import
from runs.services.importing import Importer

SECONDS_BETWEEN_STEPS = 0.5
RUNS_SHOWN = 200
_MIDDLE = "<!-- progress -->"


def upload(request: HttpRequest) -> HttpResponseBase:
    person, file = operator(request), request.FILES.get("file")
    if not isinstance(file, UploadedFile):
        problem = "Choose a file." if request.method == "POST" else ""
        return render(request, "imports/upload.html", {"problem": problem}, status=400 if problem else 200)
    head, _, tail = render_to_string("imports/progress.html", {"name": file.name}, request).partition(_MIDDLE)
    response = StreamingHttpResponse(_importing(file, person.name, head, tail))
    # Compression and proxies would hold the steps back.
    response["Content-Encoding"], response["X-Accel-Buffering"] = "identity", "no"
    return response


@require_POST
def remove(request: HttpRequest, pk: int) -> HttpResponse:
    operator(request)
    run = get_object_or_404(Run, pk=pk)
    with reporting(request):
        remove_import(run=run)
        return redirect("runs")
    return redirect(run)


def _importing(file: "UploadedFile[bytes]", author: str, head: str, tail: str) -> Iterator[str]:
    yield head
    name, problem, shown_at = one_line(file.name or "upload", 200), "", 0.0
    with tempfile.TemporaryDirectory(prefix="tackroom-upload-") as folder:
        path = Path(folder, "upload" + "".join(Path(name).suffixes[-2:])[-20:])
        importer = Importer(path, author, name=name)
        try:
            with path.open("wb") as copy:
                shutil.copyfileobj(file, copy)
            with closing(importer.steps()) as steps:
                for step in steps:
                    if time.monotonic() - shown_at > SECONDS_BETWEEN_STEPS:
                        shown_at = time.monotonic()
                        yield render_to_string("imports/step.html", {"step": step})
        except BadInput as error:
            problem = str(error)
        except OSError as error:
            problem = f"The server could not keep the files: {error.strerror}. Nothing was imported."
    runs = listed_runs().filter(pk__in=importer.runs.values())[:RUNS_SHOWN]
    skipped = all_skipped(importer.skipped, runs)
    yield render_to_string(
        "imports/outcome.html", {"problem": problem, "runs": runs, "importer": importer, "skipped": skipped}
    )
    yield tail
