import base64
import gzip
import http.client
import socket
import ssl
import subprocess
import threading
from contextlib import ExitStack, closing, contextmanager
from email.message import Message

import pytest
from prometheus_client import CollectorRegistry, Gauge

from jetgauge.http.address import Address, parse_address
from jetgauge.http.security import Credentials, authorization, is_local, tls_context
from jetgauge.http.server import MAX_CONNECTIONS, MAX_REQUEST_BYTES, Response, Server, metrics_route
from jetgauge.support.errors import JetgaugeError
from support.certificates import self_signed
from support.exporter import get
from support.processes import wait_for

ANY_PORT = Address("127.0.0.1", 0)


@contextmanager
def served(**options):
    registry = CollectorRegistry()
    Gauge("answer", "A constant.", registry=registry).set(42)
    routes = {
        "/metrics": metrics_route(registry),
        "/open": lambda _: Response(b"open"),
        "/large": lambda _: Response(bytes(32 << 20)),
        "/broken": lambda _: 1 / 0,
    }
    with Server(ANY_PORT, **options) as server:
        server.start(routes, public=["/open"])
        yield server


@pytest.fixture
def server():
    with served() as server:
        yield server


def exchange(server, request):
    with socket.create_connection(server.address, 10) as client:
        client.sendall(request)
        return client.recv(65536)


@pytest.mark.parametrize(
    ("text", "address"),
    [
        ("0.0.0.0:9810", ("0.0.0.0", 9810)),
        (" localhost:80 ", ("localhost", 80)),
        ("[::1]:9810", ("::1", 9810)),
        (":9810", ("0.0.0.0", 9810)),
        ("9810", ("127.0.0.1", 9810)),
    ],
)
def test_addresses(text, address):
    assert parse_address(text) == address


@pytest.mark.parametrize("text", ["", "localhost", "host:", "host:65536", "::1:80", "http://host:80", "h:-1"])
def test_a_bad_address_is_told_the_form(text):
    with pytest.raises(JetgaugeError, match="HOST:PORT"):
        parse_address(text)


def test_one_connection_carries_more_requests_than_the_size_limit(server):
    with closing(http.client.HTTPConnection(*server.address)) as client:
        client.connect()
        first = client.sock
        for method in ["GET", "HEAD"] * 30:
            client.request(method, "/metrics?x=1", headers={"Cookie": "c" * 2000})
            assert (b"answer 42" in client.getresponse().read()) == (method == "GET")
        assert client.sock is first


def test_gzip_and_openmetrics_when_asked(server):
    plain = get(f"{server.url}/metrics")
    assert plain.headers["Content-Type"].startswith("text/plain; version=0.0.4")
    assert plain.headers["Content-Encoding"] is None
    asked = {"Accept": "application/openmetrics-text;version=1.0.0,*/*;q=0.1", "Accept-Encoding": "gzip"}
    modern = get(f"{server.url}/metrics", asked)
    assert modern.headers["Content-Type"].startswith("application/openmetrics-text")
    assert gzip.decompress(modern.body).endswith(b"answer 42.0\n# EOF\n")


@pytest.mark.parametrize(
    ("request_text", "status"),
    [
        (b"GET /nothing HTTP/1.1\r\n\r\n", 404),
        (b"GET /broken HTTP/1.1\r\n\r\n", 500),
        (b"POST /metrics HTTP/1.1\r\n\r\n", 501),
        (b"GET /metrics HTTP/1.1\r\nContent-Length: 9999999999\r\n\r\n", 413),
        (b"GET /metrics HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n", 413),
        (b"GET /metrics HTTP/1.1\r\n" + (b"A: " + b"a" * 1000 + b"\r\n") * 33, 431),
        (b"GET /" + b"a" * MAX_REQUEST_BYTES, 414),
        (b"GET /a b HTTP/1.1\r\n\r\n", 400),
    ],
    ids=lambda value: value if isinstance(value, int) else "",
)
def test_a_bad_request_is_refused_and_harms_no_other(server, request_text, status):
    assert exchange(server, request_text).startswith(b"HTTP/1.1 %d " % status)
    assert get(f"{server.url}/metrics").status == 200


@pytest.mark.parametrize("secure", [False, True])
def test_idle_and_slow_clients_past_the_limit_do_not_block_a_scrape(tmp_path, secure):
    certificate, key = self_signed(tmp_path)
    trust = ssl.create_default_context(cafile=certificate) if secure else None
    threads_before = threading.active_count()
    with served(tls=tls_context(certificate, key) if secure else None) as server, ExitStack() as stack:
        clients = []
        for number in range(3 * MAX_CONNECTIONS):
            clients.append(stack.enter_context(socket.create_connection(server.address, 10)))
            if number % 2:
                clients[-1].sendall(b"\x16\x03" if secure else b"GET /metr")
        assert get(f"{server.url}/metrics", tls=trust).status == 200
        assert clients[1].recv(1) == b""
        wait_for(lambda: threading.active_count() <= threads_before + MAX_CONNECTIONS + 1)


def test_a_client_that_stops_reading_does_not_block_a_scrape(server):
    with socket.create_connection(server.address, 10) as stalled:
        stalled.sendall(b"GET /large HTTP/1.1\r\n\r\n")
        assert stalled.recv(1)
        assert get(f"{server.url}/metrics").status == 200


def test_a_port_in_use_is_named_and_a_closed_one_is_free_again(server):
    with pytest.raises(JetgaugeError, match=f"{server.address}: the port is in use"):
        Server(server.address)
    get(f"{server.url}/metrics", {"Connection": "close"})
    server.close()
    Server(server.address).close()


def test_credentials_as_an_editor_saves_them(tmp_path):
    (tmp_path / "users").write_text("\ufeffana:pässword:1\r\n\r\nbo:other\r\n", encoding="utf-8")
    (tmp_path / "tokens").write_text("s3cret \n")

    def basic(pair):
        return "Basic " + base64.b64encode(pair.encode()).decode()

    with served(credentials=Credentials(tmp_path / "users", tmp_path / "tokens")) as server:
        for header in (basic("ana:pässword:1"), basic("bo:other"), "Bearer s3cret", "bearer s3cret"):
            assert get(f"{server.url}/metrics", {"Authorization": header}).status == 200
        for header in ("", "Bearer ", "Bearer s3cre", "Basic s3cret", basic("ana:other"), "Bearer \xe9"):
            refusal = get(f"{server.url}/metrics", {"Authorization": header})
            assert refusal.status == 401
            assert refusal.headers["WWW-Authenticate"].startswith("Basic")
        assert get(f"{server.url}/open").status == 200


def test_a_comment_is_no_credential(tmp_path):
    users, tokens = tmp_path / "users", tmp_path / "tokens"
    users.write_text("# The class of this term\n#bo:revoked\nana:pass#word\n")
    tokens.write_text("\ufeff# for Prometheus\n  #revoked\ns3cret\n", encoding="utf-8")
    credentials = Credentials(users, tokens)
    for header in "Bearer # for Prometheus", "Bearer #revoked", "Bearer revoked":
        assert not credentials.accept(header)
    for pair, accepted in (b"#bo:revoked", False), (b"bo:revoked", False), (b"ana:pass#word", True):
        assert credentials.accept(f"Basic {base64.b64encode(pair).decode()}") == accepted
    assert authorization(None, tokens) == "Bearer s3cret"
    assert credentials.accept(authorization(users, None))


@pytest.mark.parametrize(
    ("peer", "local"),
    [
        ("127.0.0.1", True),
        ("127.0.1.1", True),
        ("::1", True),
        ("::ffff:127.0.0.1", True),
        ("192.0.2.7", False),
        ("::ffff:192.0.2.7", False),
        ("fe80::1%eth0", False),
    ],
)
def test_only_loopback_is_local(peer, local):
    assert is_local(peer, Message()) == local


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b" \n", "empty"),
        (b"# ana:hunter2\n", "only comments"),
        (b"hunter2\n", "USER:PASSWORD"),
        (b"ana:\n", "USER:PASSWORD"),
        (b"ana:$2y$10$hunter2\n", "hashed"),
        ("ana:hunter2".encode("utf-16"), "UTF-8"),
        (b"ana:hunter2\n" * 10_000, "64 KiB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_credentials_file_is_refused_without_showing_it(tmp_path, content, cause):
    (tmp_path / "users").write_bytes(content)
    with pytest.raises(JetgaugeError, match=cause) as caught:
        Credentials(tmp_path / "users")
    assert "hunter2" not in str(caught.value)


def test_unusable_keys_are_named(tmp_path):
    certificate, key = self_signed(tmp_path)
    with pytest.raises(JetgaugeError, match="belong together"):
        tls_context(key, certificate)
    locked = tmp_path / "locked.pem"
    encrypt = ["openssl", "pkey", "-in", key, "-out", locked, "-aes256", "-passout", "pass:word"]
    subprocess.run(encrypt, check=True)
    with pytest.raises(JetgaugeError, match="encrypted"):
        tls_context(certificate, locked)
