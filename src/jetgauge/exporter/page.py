"""The live page's routes: the page itself, its figures, and its download."""

from __future__ import annotations

import base64
import hashlib
from functools import partial
from http import HTTPStatus
from pathlib import Path
from urllib.parse import parse_qsl

from jetgauge.exporter.analyst import Analyst, CsvQuestion, StateQuestion, as_accepted
from jetgauge.exporter.history import KEPT_SECONDS
from jetgauge.http.server import Request, Response, Route
from jetgauge.support.text import natural_order

_RECENT_SECONDS = 5  # that come with each poll, so that a late one leaves no hole
_POLL_PATIENCE_SECONDS = 2.0  # less than the page's own
_DOWNLOAD_PATIENCE_SECONDS = 30.0


def page_routes(analyst: Analyst, *, shows_processes: bool) -> dict[str, Route]:
    def state(seconds: int) -> Route:
        question = StateQuestion(seconds, shows_processes)
        return lambda request: as_accepted(analyst.ask(question, _POLL_PATIENCE_SECONDS), request)

    return {
        "/": _page,
        "/gauges": state(_RECENT_SECONDS),
        "/history": state(KEPT_SECONDS),
        "/GPUMetrics.csv": partial(_download, analyst),
    }


def _page(_: Request) -> Response:
    html, style, script = (
        Path(__file__).with_suffix(suffix).read_bytes() for suffix in (".html", ".css", ".js")
    )
    html = html.replace(b"<style>", b"<style>" + style).replace(b"<script>", b"<script>" + script)
    digest = base64.b64encode(hashlib.sha256(script).digest()).decode()
    # No frame-ancestors: notebooks show the page in a frame, and no click on it changes anything.
    policy = (
        f"default-src 'none'; script-src 'sha256-{digest}'; style-src 'unsafe-inline'; img-src data:; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'"
    )
    return Response(html, "text/html; charset=utf-8", headers=(("Content-Security-Policy", policy),))


def _download(analyst: Analyst, request: Request) -> Response:
    """Its parameters are `record`'s options of the same names."""
    given, gpus = dict(parse_qsl(request.query)), sorted(analyst.history.gpus.copy(), key=natural_order)
    columns, gpu = given.pop("columns", "lab").lower(), given.pop("gpu", gpus[0] if len(gpus) == 1 else None)
    if given or columns not in ("lab", "all"):
        return _refusal("This address takes only gpu=INDEX, and columns=lab or columns=all.")
    if not gpus:
        return _refusal("No GPU was found. `jetgauge doctor` on that machine says why.", HTTPStatus.NOT_FOUND)
    if gpu not in gpus:
        problem = "This machine has several GPUs." if gpu is None else "There is no such GPU."
        return _refusal(f"{problem} Choose from: {', '.join(f'?gpu={index}' for index in gpus)}")
    return as_accepted(analyst.ask(CsvQuestion(gpu, columns == "all"), _DOWNLOAD_PATIENCE_SECONDS), request)


def _refusal(text: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST) -> Response:
    return Response(f"{text}\n".encode(), status=status)
