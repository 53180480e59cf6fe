"""One request to a Prometheus API: the address, TLS, credentials, and what each failure means."""

from __future__ import annotations

import re
import ssl
import urllib.request
from dataclasses import dataclass, field
from pathlib import Path
from typing import List, Mapping, Optional
from urllib.parse import unquote

import msgspec
import urllib3

from jetgauge.http.security import is_loopback
from jetgauge.sources.remote import TimedResponse
from jetgauge.support.errors import JetgaugeError
from jetgauge.support.text import printable

MOST_RESPONSE_BYTES = 64 * 2**20
ANSWER_SECONDS = 130.0  # for the whole of one; the server's own limit is two minutes by default
_PASTED_PAGE = re.compile(r"/(api/v1(/.*)?|(classic/)?graph|query|targets|alerts|rules|status|vmui)$")
_TOO_MUCH = re.compile(
    r"too many samples|maxSamples|exceeded the (maximum|limit)|timed out|timeout"
    r"|deadline exceeded",  # Prometheus 3, when the time runs out in its storage
    re.I,
)
_TOO_LONG = "time range exceeds the limit"  # Mimir's and Cortex's words, with any status


class TooMuchError(JetgaugeError):
    """The server may manage the same request over a shorter time."""


@dataclass
class Access:
    url: str = field(repr=False)
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    token: str | None = field(default=None, repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)


class _Envelope(msgspec.Struct):
    status: str
    data: msgspec.Raw = msgspec.Raw()
    error: str = ""
    warnings: Optional[List[str]] = None
    infos: Optional[List[str]] = None  # such as of a rate over what seems no counter
    is_partial: bool = msgspec.field(default=False, name="isPartial")  # a VictoriaMetrics cluster's


class _Plain(urllib3.HTTPConnectionPool):
    class ConnectionCls(urllib3.connection.HTTPConnection):
        response_class = TimedResponse


class _Secure(urllib3.HTTPSConnectionPool):
    class ConnectionCls(urllib3.connection.HTTPSConnection):
        response_class = TimedResponse


class _RetryOnce(urllib3.Retry):
    """For a kept-alive connection that the server has closed, but not for an answer that took too long."""

    def _is_read_error(self, err: Exception) -> bool:
        return isinstance(err, urllib3.exceptions.ProtocolError)


class Connection:
    def __init__(self, access: Access) -> None:
        address = _parse(access.url)
        path = _PASTED_PAGE.sub("", re.sub("/+", "/", address.path or "").rstrip("/"))
        self.url = f"{address.scheme}://{address.netloc}{path}"  # without credentials, so fit for messages
        self.warnings: dict[str, None] = {}  # what the server said of its answers, each once
        self._headers = urllib3.HTTPHeaderDict(_credentials(access, address))
        is_local = is_loopback(address.host or "")
        if not is_local:
            self._headers["Accept-Encoding"] = "gzip"  # on one machine, compressing takes longer than copying
        self._headers.update(access.headers)
        proxy = urllib.request.getproxies().get(address.scheme or "")
        context = _tls_context(access) if address.scheme == "https" else None
        self._pool = urllib3.PoolManager(maxsize=4, ssl_context=context)
        if proxy and not is_local and not urllib.request.proxy_bypass(address.netloc or ""):
            via = _parse(proxy)
            login = urllib3.make_headers(proxy_basic_auth=unquote(via.auth or "") or None)
            self._pool = urllib3.ProxyManager(via.url, proxy_headers=login, maxsize=4, ssl_context=context)
        self._pool.pool_classes_by_scheme = {"http": _Plain, "https": _Secure}

    def get(
        self, endpoint: str, parameters: Mapping[str, str], seconds: float = ANSWER_SECONDS
    ) -> msgspec.Raw:
        """The `data` of a successful answer."""
        try:
            response = self._pool.request(
                "GET",
                f"{self.url}/api/v1/{endpoint}",
                fields={**parameters, "partial_response": "false"},  # Thanos would leave out a dead store
                headers=self._headers,
                timeout=urllib3.Timeout(connect=10, read=seconds),
                retries=_RetryOnce(connect=0, read=1, other=0, respect_retry_after_header=False),
                redirect=False,  # credentials and tenant headers would go with it
                preload_content=False,
            )
            body = self._read(response)
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error, "reason", None) or error
            if isinstance(cause, urllib3.exceptions.ReadTimeoutError):
                raise JetgaugeError(
                    f"{self.url} did not finish its answer in {seconds:g} s.",
                    "Check the server, and the network to it.",
                ) from error
            raise JetgaugeError(self._unreachable(cause)) from error
        try:
            answer = msgspec.json.decode(body, type=_Envelope)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            answer = _Envelope("")
        if answer.status == "success" and response.status == 200:
            remarks = [*(answer.warnings or ()), *(answer.infos or ())]
            remarks += ["part of the data was out of reach"] if answer.is_partial else []
            self.warnings.update(dict.fromkeys(map(_excerpt, remarks)))
            return answer.data
        if answer.status == "error" and response.status not in (401, 403):
            too_much = _TOO_LONG in answer.error or (
                response.status != 400 and _TOO_MUCH.search(answer.error)
            )
            kind = TooMuchError if too_much else JetgaugeError
            raise kind(f"{self.url} refused the query: {_excerpt(answer.error)}")
        raise JetgaugeError(self._not_the_api(response, answer.error or body[:2000].decode(errors="replace")))

    def _read(self, response: urllib3.BaseHTTPResponse) -> bytearray:
        body = bytearray()
        for block in response.stream(2**18):
            body += block
            if len(body) > MOST_RESPONSE_BYTES:
                response.close()
                raise TooMuchError(
                    f"{self.url} sent an answer of more than {MOST_RESPONSE_BYTES >> 20} MiB. "
                    "Check the address, or ask for fewer series."
                )
        return body

    def _unreachable(self, cause: BaseException) -> str:
        detail = re.sub(r"^.*?\[Errno -?\d+\] ", "", str(cause.__cause__ or cause))
        if "CERTIFICATE_VERIFY_FAILED" in detail:
            reason = re.sub(r".*certificate verify failed: | \(_ssl.*", "", detail)
            return (
                f"The certificate of {self.url} is not trusted: {reason}. Give its authority with --ca-file."
            )
        if re.search("CERTIFICATE_REQUIRED|BAD_CERTIFICATE", detail):
            return f"{self.url} wants a client certificate that it trusts. Give --cert-file and --key-file."
        if re.search("WRONG_VERSION_NUMBER|RECORD_LAYER_FAILURE|record layer failure", detail):
            return f"{self.url} does not speak TLS. Use http:// instead."
        return f"Cannot reach {self.url}: {_excerpt(detail)}. Check that Prometheus runs at that address."

    def _not_the_api(self, response: urllib3.BaseHTTPResponse, text: str) -> str:
        if location := response.get_redirect_location():
            target = _excerpt(location.partition("?")[0])
            return (
                f"{self.url} redirects to {target}. Give the API's own address, or log in with --token-file."
            )
        advice = {
            200: "That is not Prometheus's API. Give the address of Prometheus, not that of an exporter.",
            400: "If the server uses TLS, start the address with https://.",
            401: "Give credentials with --user and --password-file, --token-file or --header.",
            403: "Check the credentials, and the tenant's --header.",
            404: "Give the address of Prometheus itself, with any sub-path (Mimir has /prometheus).",
            503: "The server may be starting or stopping. Try again shortly.",
        }.get(response.status, "Check the address, and the server's log.")
        said = "" if response.status == 200 or text.lstrip()[:1] in "<" else f" ({_excerpt(text)})"
        return f"{self.url} answered HTTP {response.status}{said}. {advice}"


def _parse(url: str) -> urllib3.util.Url:
    url = url.strip()
    try:
        address = urllib3.util.parse_url(url if "://" in url else f"http://{url}")
    except urllib3.exceptions.LocationParseError:
        address = urllib3.util.Url()
    if address.scheme not in ("http", "https") or not address.host or "@" in address.request_uri:
        shown = _excerpt(re.sub(r"(^|(?<=//))[^/].*@", "", url))
        raise JetgaugeError(f"'{shown}' is not a web address. Write it like http://localhost:9090.")
    return address


def _credentials(access: Access, address: urllib3.util.Url) -> dict[str, str]:
    user, _, password = (unquote(part) for part in (address.auth or "").partition(":"))
    user, password = access.user or user, access.password or password
    if user:
        return urllib3.make_headers(basic_auth=f"{user}:{password}".encode().decode("latin-1"))
    return {"Authorization": f"Bearer {access.token}"} if access.token else {}


def _tls_context(access: Access) -> ssl.SSLContext:
    current = access.ca_file
    try:
        context = ssl.create_default_context(cafile=access.ca_file)
        # Python 3.13 would otherwise refuse many home-made authorities that curl and Prometheus accept.
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if access.cert_file:
            current = access.cert_file
            context.load_cert_chain(access.cert_file, access.key_file)
    except OSError as error:
        raise JetgaugeError(
            f"Cannot use {current}: {error}. Give certificates and keys in PEM form."
        ) from error
    return context


def _excerpt(text: str) -> str:
    line = " ".join(printable(text[:2000]).split())
    return line if len(line) <= 300 else f"{line[:150]} ... {line[-150:]}"
