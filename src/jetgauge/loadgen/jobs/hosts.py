"""The file that lists the boards of a burn-in."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from jetgauge.support.errors import JetgaugeError
from jetgauge.support.files import read_text
from jetgauge.support.text import printable

MOST_HOSTS = 1000
_MOST_BYTES = 256 * 1024
# No part can begin with a dash or hold a shell's characters, which ssh passes on to a ProxyCommand.
_WORD = r"\w[\w.-]{0,199}"
_SSH = re.compile(
    rf"(?:ssh://)?(?:(?P<user>{_WORD})@)?(?:(?P<host>{_WORD})|\[(?P<six>[\da-f:]{{2,45}})\])(?::(?P<port>\d{{1,5}}))?/?",
    re.ASCII | re.IGNORECASE,
)
_SOCKET = re.compile(r"unix://(/[^\s\0]*?([^/\s\0]+?)(?:\.sock)?)")
_FORMS = "Write one board a line, such as orin-01, student@192.0.2.7:2222 or rover = student@192.0.2.8."


class Host(NamedTuple):
    name: str  # for people, and for its files
    ssh: tuple[str, ...] = ()  # the arguments of ssh that reach it
    socket: str | None = None  # or else its engine's, on this machine


def read_hosts(path: Path) -> list[Host]:
    lines = read_text(path, _MOST_BYTES, "a list of boards").splitlines()
    hosts: list[Host] = []
    seen: dict[object, int] = {}
    for number, line in enumerate(lines, 1):
        if not (text := line.partition("#")[0].strip()):
            continue
        try:
            host = parse_host(text)
        except JetgaugeError as error:
            raise JetgaugeError(f"{path}, line {number}: {error.cause}", error.fix) from error
        # Some file systems, and all host names, know no letter case.
        for key in (host.name.lower(), " ".join(host.ssh).lower() or host.socket):
            if seen.setdefault(key, number) != number:
                raise JetgaugeError(
                    f"{path}, line {number}: {host.name} is on line {seen[key]} already.",
                    "List each board once, and give each its own name, as in rover = student@192.0.2.8.",
                )
        hosts.append(host)
    if not hosts:
        raise JetgaugeError(f"{path} lists no board.", _FORMS)
    if len(hosts) > MOST_HOSTS:
        raise JetgaugeError(f"{path} lists more than {MOST_HOSTS} boards.", "Split it.")
    return hosts


def parse_host(text: str) -> Host:
    """From `[NAME =] [ssh://][USER@]HOST[:PORT]` or `[NAME =] unix://PATH`."""
    name, _, address = (part.strip() for part in text.rpartition("="))
    if (found := _SSH.fullmatch(address)) and 0 < int(found["port"] or 22) < 65536:
        place, user, port = found["host"] or found["six"], found["user"], found["port"]
        options = (*(("-l", user) if user else ()), *(("-p", port) if port else ()))
        own_name = "-".join(filter(None, [*place.split(":"), port]))
        host = Host(name or own_name, (*options, "--", place))
    elif found := _SOCKET.fullmatch(address):
        host = Host(name or found[2], socket=found[1])
    else:
        raise JetgaugeError(f"{printable(address)[:80]!r} is not an address for ssh.", _FORMS)
    if not re.fullmatch(_WORD, host.name) or len(host.name.encode()) > 200:
        raise JetgaugeError(
            f"{printable(host.name)[:80]!r} cannot name a board's files.",
            "Use letters, digits, dots and dashes, as in rover-2 = student@192.0.2.8.",
        )
    return host
