"""Getting through to a server, and what each failure says."""

import gzip
import json
import signal
import subprocess
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import pytest

from jetgauge.traces.prometheus.client import Prometheus, selector
from jetgauge.traces.prometheus.connection import MOST_RESPONSE_BYTES, Access, TooMuchError
from support.certificates import self_signed
from support.histories import T0, between, board, columns, export, openmetrics, series
from support.processes import JETGAUGE, free_port, running
from support.prometheus import backfill, prometheus

PASSWORD = "pa:ss/wörd"
PASSWORD_BCRYPT = "$2b$04$3WwvuCyKZWbYqGL4RWWx/.MakK6PY20Rq4g8pDYmPVhX67pB1I1Wi"
RANGE = between(0, 600)


@contextmanager
def server(folder, config=None, flags=()):
    backfill(folder, openmetrics(board("orin", range(601))))
    with prometheus(folder, config, flags) as address:
        yield address


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    with server(tmp_path_factory.mktemp("plain")) as address:
        yield address


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    """TLS by a private authority, a password and a sub-path. Yields the URL and --ca-file."""
    folder = tmp_path_factory.mktemp("guarded")
    certificate, key = self_signed(folder)
    tls = {"cert_file": str(certificate), "key_file": str(key)}
    web = {"tls_server_config": tls, "basic_auth_users": {"ann": PASSWORD_BCRYPT}}
    (folder / "web.yml").write_text(json.dumps(web))
    flags = [f"--web.config.file={folder / 'web.yml'}", "--web.route-prefix=/prom"]
    with server(folder, flags=flags) as address:
        yield address.replace("http", "https") + "/prom", ["--ca-file", str(certificate)]


@contextmanager
def answering(respond):
    """A web server whose `respond(request)` gives status, headers and body. Yields its URL and requests."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            requests.append(self)
            status, headers, body = respond(self)
            self.send_response(status)
            for name, value in headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as web:
        threading.Thread(target=web.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{web.server_port}", requests
        finally:
            web.shutdown()


def relaying(url):
    def respond(request):
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
            url + request.path
        ) as response:
            return 200, {}, response.read()

    return respond


def complete():
    return columns()["gpuUtil"] == [50] * 600


@pytest.mark.parametrize(
    "ending", ["/", "//", "/graph?g0.expr=up", "/query", "/api/v1/query_range", "/targets#x"]
)
def test_addresses_as_people_paste_them(plain, ending):
    assert Prometheus(Access(f" {plain[len('http://') :]}{ending}")).instant("vector(2)") == [({}, 2)]


def test_instant_leaves_out_what_is_no_number(plain):
    assert Prometheus(Access(plain)).instant("vector(1) / 0") == []


def test_a_label_name_that_only_prometheus_3_allows_is_quoted():
    assert selector("up", {"k8s.node": 'a"b'}) == '{__name__=~"up","k8s.node"="a\\"b"}'


def test_tls_a_password_file_and_a_sub_path(guarded):
    Path("password").write_bytes(f"\ufeff{PASSWORD}\r\n".encode())
    export(guarded[0], *guarded[1], *RANGE, "--user", "ann", "--password-file", "password")
    assert complete()


def test_a_password_from_the_environment(guarded, monkeypatch):
    monkeypatch.setenv("JETGAUGE_PROMETHEUS_PASSWORD", PASSWORD)
    monkeypatch.setenv("JETGAUGE_PROMETHEUS_USER", "ann")
    export(guarded[0], *guarded[1], *RANGE)
    assert complete()


def test_a_password_in_the_address_works_and_is_never_shown(guarded):
    url = guarded[0].replace("//", "//ann:pa%3Ass%2Fw%C3%B6rd@")
    export(url, *guarded[1], *RANGE)
    assert complete()
    for wrong in (url.replace("pa%3A", "xx"), url.replace("%2F", "/"), url.replace("https", "ftp")):
        output = export(wrong, *guarded[1], *RANGE, ok=False).output
        assert "ann" not in output.replace("Cannot", "")
        assert "%B6rd" not in output


def test_a_client_certificate(tmp_path):
    certificate, key = map(str, self_signed(tmp_path))
    tls = {"cert_file": certificate, "key_file": key, "client_ca_file": certificate}
    web = {"tls_server_config": {**tls, "client_auth_type": "RequireAndVerifyClientCert"}}
    Path("web.yml").write_text(json.dumps(web))
    with server(tmp_path, flags=[f"--web.config.file={tmp_path / 'web.yml'}"]) as address:
        options = [address.replace("http", "https"), *RANGE, "--ca-file", certificate]
        assert "--cert-file" in export(*options, ok=False).output
        export(*options, "--cert-file", certificate, "--key-file", key)
    assert complete()


def test_each_way_of_not_getting_in_names_its_fix(guarded, plain, monkeypatch):
    url, trust = guarded
    Path("empty.pem").write_text("no certificate")
    monkeypatch.setenv("JETGAUGE_PROMETHEUS_PASSWORD", PASSWORD)
    cases = [
        ([url], "--ca-file"),
        ([url, *trust], "--password-file"),
        ([url, "--ca-file", "empty.pem"], "PEM"),
        ([url.replace("https", "http")], "https://"),
        ([url[: -len("/prom")], *trust, "--user", "ann"], "sub-path"),
        ([plain.replace("http", "https")], "does not speak TLS"),
        ([f"http://127.0.0.1:{free_port()}"], "Connection refused"),
        (["http://"], "not a web address"),
    ]
    for arguments, fix in cases:
        output = export(*arguments, *RANGE, ok=False).output
        assert fix in output
        assert len(output.splitlines()) == 1


def test_a_token_and_a_tenant_header_go_with_every_request(plain):
    Path("token").write_text("s3cret\n")
    with answering(relaying(plain)) as (url, requests):
        export(url, *RANGE, "--token-file", "token", "--header", "X-Scope-OrgID: team a")
    assert complete()
    sent = {(request.headers["Authorization"], request.headers["X-Scope-OrgID"]) for request in requests}
    assert sent == {("Bearer s3cret", "team a")}
    assert all("partial_response=false" in request.path for request in requests)


def test_the_last_30_seconds_are_30_rows_by_the_servers_clock_with_a_scrape_under_way(plain):
    def respond(request):
        if "time%28%29" in request.path:  # the server is in 2025, and scrape 601 is not yet stored
            request.path += f"&time={T0 + 601.05}"
        return relaying(plain)(request)

    with answering(respond) as (url, _):
        export(url, "--last", "30s")
    assert columns()["timestamp"] == list(range(30))


def test_ctrl_c_does_not_wait_for_a_server_that_hangs(plain):
    hanging, released = threading.Event(), threading.Event()

    def respond(request):
        if "%7D%5B" in request.path:
            hanging.set()
            released.wait(100)
        return relaying(plain)(request)

    with answering(respond) as (url, _):
        command = [*JETGAUGE, "export", "--prometheus", url, *RANGE]
        options = {
            "stderr": subprocess.PIPE,
            "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        }
        with running(command, **options) as process:
            assert hanging.wait(60)
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=30)[1].strip() == b"Aborted!"
        released.set()
    assert not Path("logs").exists()


def test_a_header_with_a_line_break_is_refused_unshown(plain):
    result = export(plain, *RANGE, "--header", "X-Key: s3cret\r\nOther: 1", ok=False)
    assert (result.exit_code, "s3cret" in result.output) == (2, False)


def test_credentials_follow_no_redirect(plain):
    with answering(relaying(plain)) as (elsewhere, seen):
        moved = (302, {"Location": f"{elsewhere}/login?session=s3cret"}, b"")
        with answering(lambda request: moved) as (url, _):
            output = export(url, *RANGE, "--header", "X-Key: s3cret", ok=False).output
    assert (seen, f"redirects to {elsewhere}/login" in output, "s3cret" in output) == ([], True, False)


def test_a_proxy_is_used_but_never_for_loopback(plain, monkeypatch):
    def respond(request):
        request.path = request.path.replace("http://fleet.invalid", "")
        assert request.headers["Accept-Encoding"] == "gzip"
        return 200, {"Content-Encoding": "gzip"}, gzip.compress(relaying(plain)(request)[2])

    with answering(respond) as (proxy, seen):
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("http_proxy", proxy)
        export(plain, *RANGE)
        assert not seen
        export("http://fleet.invalid", *RANGE)
    assert seen
    assert complete()


@pytest.mark.parametrize(
    ("status", "body", "message"),
    [
        (200, b"# HELP jetgauge_board_info What this machine is.\n", "not that of an exporter"),
        (200, b"\xff\xfe" * 50, "not Prometheus's API"),
        (200, b'{"status":"success","data":{"result":7}}', "not Prometheus's"),
        (200, b'{"status":"success","data":{"result":[]}}', "did not tell its time"),
        (200, b"[" * 100_000, "not Prometheus's API"),
        (503, b"Service Unavailable", "starting or stopping"),
        (401, b"no org id", "(no org id)"),
        (502, b"<html>Bad gateway</html>", "HTTP 502. "),
        (400, b'{"status":"error","error":"its own \\u001b[2J reason"}', "its own [2J reason"),
    ],
    ids=range(9),
)
def test_an_answer_that_is_not_data_gives_one_line_with_the_servers_reason(status, body, message):
    with answering(lambda request: (status, {}, body)) as (url, _):
        output = export(url, *RANGE, ok=False).output
    assert message in output
    assert len(output.splitlines()) == 1


def test_an_answer_past_the_size_limit_is_refused_however_well_it_compresses():
    body = gzip.compress(bytes(MOST_RESPONSE_BYTES + 1), 1)
    with answering(lambda request: (200, {"Content-Encoding": "gzip"}, body)) as (url, requests):
        assert "more than 64 MiB" in export(url, *RANGE, ok=False).output
    assert len(requests) == 1


def test_a_sample_limit_is_met_with_shorter_requests(tmp_path):
    with server(tmp_path, flags=["--query.max-samples=200"]) as url:
        export(url, *RANGE, "--query", "hertz=jetgauge_gpu_frequency_hertz")
    assert complete()
    assert columns()["hertz"] == [510e6] * 600


def test_a_timeout_is_met_with_shorter_requests_and_then_reported(plain):
    timed_out = (503, {}, b'{"status":"error","errorType":"timeout","error":"query timed out in evaluation"}')

    def allowing(seconds):
        def respond(request):
            asked = request.path.partition("%7D%5B")[2].partition("s")[0]
            return timed_out if asked and int(asked) > seconds else relaying(plain)(request)

        return respond

    with answering(allowing(200)) as (url, _):
        export(url, *RANGE)
    assert complete()
    with answering(allowing(0)) as (url, requests):
        assert "timed out" in export(url, *RANGE, ok=False).output
    assert len(requests) < 20


def test_a_real_servers_timeout_is_recognised(tmp_path):
    with server(tmp_path, flags=["--query.timeout=0s"]) as url, pytest.raises(TooMuchError):
        Prometheus(Access(url)).instant("up")


def test_the_warning_of_a_partial_answer_is_shown(tmp_path):
    dead = {"remote_read": [{"url": f"http://127.0.0.1:{free_port()}/read", "read_recent": True}]}
    with server(tmp_path, dead) as url:
        output = export(url, *RANGE).output
    assert complete()
    assert output.count("Prometheus warns: ") == 1


def test_the_remarks_of_newer_servers_are_shown_too():
    body = b'{"status":"success","isPartial":true,"infos":["no counter"],"data":{"result":[]}}'
    with answering(lambda request: (200, {}, body)) as (url, _):
        client = Prometheus(Access(url))
        client.instant("up")
    assert list(client.warnings) == ["no counter", "part of the data was out of reach"]


def test_a_server_without_jetgauge_says_so(tmp_path):
    with prometheus(tmp_path) as url:
        assert "/targets" in export(url, "--last", "30s", ok=False).output


@pytest.mark.parametrize("most_days", [32, 8])
def test_a_server_that_refuses_to_list_a_long_time_as_mimir_does(tmp_path, most_days):
    day, now = 86400, int(time.time()) - 3600 - T0
    labels = {"job": "jetgauge", "instance": "orin"}
    backfill(
        tmp_path, openmetrics(board("orin", range(now - 50 * day, now - 50 * day + 11), began=now - 51 * day))
    )
    started = series("load_start_time_seconds", labels, ((now + second, T0) for second in range(10, 20)))
    backfill(tmp_path, openmetrics(board("orin", range(now, now + 31), began=now - 10), started))
    refusal = {"status": "error", "error": "the query time range exceeds the limit"}
    refused = []

    def respond(request):
        form = dict(parse_qsl(urlsplit(request.path).query))
        if "match[]" in form and float(form["end"]) - float(form["start"]) > most_days * day:
            refused.append(form)
            return 400, {}, json.dumps(refusal).encode()
        return relaying(real)(request)

    with prometheus(tmp_path) as real, answering(respond) as (url, requests):
        export(url, "--last-load", "--query", "one=vector(1)")
        assert columns()["one"] == [1] * 16
        assert refused or len(requests) < 25
        assert "--instance orin   (" in export(url, "--last", "30s", ok=False).output
        export(url, "--start", "90d ago", "--end", "1d ago")
        assert len(columns()["gpuUtil"]) == 10
    assert bool(refused) == (most_days < 30)


@pytest.mark.parametrize("opening", [b"HTTP/1.1 200 OK\r\nX-Slow: ", b"HTTP/1.1 200 OK\r\n\r\n"])
def test_a_server_that_drips_bytes_is_given_up_on(monkeypatch, opening):
    monkeypatch.setattr("jetgauge.traces.prometheus.client._CLOCK_SECONDS", 0.5)

    def drip(request):
        with suppress(OSError):
            for piece in (opening, *[b" "] * 600):
                request.wfile.write(piece)
                time.sleep(0.1)
        return 200, {}, b""

    with answering(drip) as (url, requests):
        assert "did not finish its answer in 0.5 s" in export(url, *RANGE, ok=False).output
    assert len(requests) == 1
