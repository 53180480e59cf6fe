"""The URL source, against a real exporter and against servers that are not one."""

import socket
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jetgauge.http.address import Address
from jetgauge.http.server import Response, Server
from jetgauge.model.reading import Gpu, Reading, SourceHealth
from jetgauge.sources.remote import MAX_RESPONSE_BYTES, RemoteSource
from jetgauge.sources.source import SourceError
from jetgauge.support.errors import JetgaugeError
from support import nvml
from support.cards import serving_cards
from support.certificates import self_signed
from support.exporter import serving
from support.processes import free_port, wait_for

FRESH = Reading(gpus={"0": Gpu(utilization_ratio=0.5)}, sources={"kernel": SourceHealth(True)})
BODY = msgspec.json.encode(FRESH)


def fetch_reading(url, timeout_seconds=2.0):
    with closing(RemoteSource(url, timeout_seconds)) as source:
        return source.read()


@contextmanager
def answering(*responses, port=0):
    """A server that gives the last of `responses`, which the test may extend."""
    responses = list(responses)
    with Server(Address("127.0.0.1", port)) as server:
        server.start({"/reading": lambda _: responses[-1]})
        server.responses = responses
        yield server


@pytest.mark.parametrize(
    "form", ["{}", "http://{}", "HTTP://{}/", " http://{}/metrics ", "http://{}/reading"]
)
def test_urls_as_people_copy_them(form):
    with answering(Response(BODY)) as server:
        assert fetch_reading(form.format(server.address)) == FRESH


@pytest.mark.parametrize("url", ["", "ftp://board", "http://", "board:port", "http://ana:hunter2@board:9810"])
def test_a_bad_url_is_refused_without_showing_a_password(url):
    with pytest.raises(JetgaugeError, match="http://HOST:9810") as caught:
        RemoteSource(url)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (Response(b"<html>"), "not a reading"),
        (Response(b"{}"), "not a reading"),
        (Response(b'{"gpus": {"0": {"utilization_ratio": "high"}}}'), "utilization_ratio"),
        (Response(b'{"x": ' + b"[" * 500_000), "not a reading"),
        (Response(BODY + b" " * MAX_RESPONSE_BYTES), "over 1 MiB"),
        (Response(b"", status=HTTPStatus.FOUND, headers=(("Location", "/reading"),)), "answers 302"),
        (Response(b'{"sources": {"jtop": {"up": false, "problem": "It\\u001b hangs."}}}'), "It  hangs"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_answer_is_named_and_the_next_is_read(response, cause):
    with answering(response) as server, closing(RemoteSource(server.url)) as source:
        with pytest.raises(SourceError, match=cause):
            source.read()
        server.responses.append(Response(BODY))
        assert source.read() == FRESH


def test_a_damaged_answer_is_a_reading_or_a_clear_error():
    with answering() as server, closing(RemoteSource(server.url)) as source:

        @settings(derandomize=True, deadline=None)
        @given(st.integers(0, len(BODY)), st.integers(0, 8), st.binary(max_size=8))
        def check(place, length, damage):
            server.responses.append(Response(BODY[:place] + damage + BODY[place + length :]))
            try:
                outcome = source.read().sources
            except SourceError as error:
                outcome = server.url in str(error)
            assert outcome

        check()


def test_fields_of_a_later_release_are_ignored():
    with answering(Response(b'{"novelty": [1], ' + BODY[1:])) as server:
        assert fetch_reading(server.url) == FRESH


def test_a_restarted_exporter_is_read_at_the_first_try():
    port = free_port()
    with closing(RemoteSource(f"127.0.0.1:{port}")) as source:
        for _ in range(2):
            with answering(Response(BODY), port=port):
                assert source.read() == FRESH
        with pytest.raises(SourceError, match="refused"):
            source.read()


def test_a_silent_server_times_out():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(SourceError, match="timed out"):
        fetch_reading(f"127.0.0.1:{silent.getsockname()[1]}", 0.2)


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX: ", b"HTTP/1.1 200 OK\r\n\r\n" + BODY])
def test_an_answer_that_trickles_times_out(start):
    def trickle():
        with suppress(OSError), server.accept()[0] as connection:
            connection.recv(4096)
            connection.sendall(start)
            for _ in range(200):
                connection.sendall(b" ")
                time.sleep(0.02)

    with socket.create_server(("127.0.0.1", 0)) as server:
        thread = threading.Thread(target=trickle)
        thread.start()
        with pytest.raises(SourceError, match="timed out"):
            fetch_reading(f"127.0.0.1:{server.getsockname()[1]}", 0.5)
        thread.join()


@pytest.mark.parametrize(("kind", "secret"), [("basic-auth", "ana:pässword"), ("bearer-token", "s3cret")])
def test_an_exporter_behind_tls_and_credentials(tmp_path, monkeypatch, kind, secret):
    certificate, key = self_signed(tmp_path)
    (tmp_path / "secret").write_text(secret, encoding="utf-8")
    options = ["--tls-cert", certificate, "--tls-key", key, f"--{kind}-file", tmp_path / "secret"]
    variable = f"JETGAUGE_SOURCE_{kind.upper().replace('-', '_')}_FILE"
    with serving("--source", "nvml", *options, program=nvml.program("h100")) as exporter:
        with pytest.raises(SourceError, match="SSL_CERT_FILE"):
            fetch_reading(exporter.url, 10)
        monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
        with pytest.raises(SourceError, match="a name that the certificate lists"):
            fetch_reading(exporter.url.replace("127.0.0.1", "127.1"), 10)
        with pytest.raises(SourceError, match=variable):
            fetch_reading(exporter.url, 10)
        monkeypatch.setenv(variable, str(tmp_path / "secret"))
        with serving("--source", exporter.url) as relay:
            assert wait_for(lambda: relay.metrics().get("gpu_power_watts{gpu=0}")) == 698.25
            exporter.process.kill()
            wait_for(lambda: relay.health() == 503)
            assert not [name for name in relay.metrics() if name.startswith("gpu")]


def test_many_threads_may_read_their_first_answers_together():
    code = """if True:
        import sys, threading
        from jetgauge.sources.remote import RemoteSource
        sys.setswitchinterval(1e-5)
        answer, together = RemoteSource(sys.argv[1])._fetch(), threading.Barrier(40)
        RemoteSource._fetch = lambda self: (together.wait(), answer)[1]
        read = lambda: sys.stdout.write(str(len(RemoteSource(sys.argv[1]).read().gpus)))
        [threading.Thread(target=read).start() for _ in range(40)]
    """
    with serving_cards(1) as server:
        assert subprocess.check_output([sys.executable, "-c", code, server.url]) == b"1" * 40
