"""Says what keeps a Python from running jetgauge. `make` runs it before it makes an environment.

This file and the scripts beside it keep to what Python 2.7 can read, which is `python` on JetPack 4.
"""

import os
import sys
from pkgutil import iter_modules

CHECKOUT = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
VERSION = "{}.{}".format(*sys.version_info)
IS_TOO_OLD = sys.version_info < (3, 8)
TOO_OLD = "jetgauge needs Python 3.8 or later, and {} is {}.".format(sys.executable, VERSION)
GET_PYTHON = "sudo apt install python3.8-venv"
INSTALL = "pip install -r requirements.txt"


def why_not_imported(error):
    # type: (ImportError) -> str
    is_absent = all(module[1] != "jetgauge" for module in iter_modules())
    in_environment = getattr(sys, "base_prefix", sys.prefix) != sys.prefix
    ready = [folder for folder in _environments() if os.path.realpath(folder) != os.path.realpath(sys.prefix)]
    if IS_TOO_OLD:
        cause = TOO_OLD
    elif is_absent:
        cause = "jetgauge is not installed for {}.".format(sys.executable)
    else:
        cause = "jetgauge's installation for {} is incomplete: {}.".format(sys.executable, error)

    if ready and (IS_TOO_OLD or is_absent):
        activate = "Run `. {}/bin/activate` first, in each terminal.".format(os.path.relpath(ready[0]))
        sudo = " Leave out sudo, which leaves the environment." if "SUDO_USER" in os.environ else ""
        return "{} Its environment is {}. {}{}".format(cause, ready[0], activate, sudo)
    steps = [INSTALL]
    if IS_TOO_OLD or (is_absent and not in_environment):
        make = [GET_PYTHON, "python3.8 -m venv .venv"] if IS_TOO_OLD else ["python3 -m venv .venv"]
        steps = make + [". .venv/bin/activate", "pip install --upgrade pip", INSTALL]
    return "{} In {}, run: {}".format(cause, CHECKOUT, " && ".join(steps))


def _environments():
    # type: () -> list[str]
    """The folders of the checkout in which jetgauge is installed."""
    folders = [os.path.join(CHECKOUT, name) for name in sorted(os.listdir(CHECKOUT))]
    return [folder for folder in folders if os.path.isfile(os.path.join(folder, "bin", "jetgauge"))]


def why_no_environment():
    # type: () -> str | None
    if IS_TOO_OLD:
        return "{} Run `{}`, and then make again with PYTHON=python3.8.".format(TOO_OLD, GET_PYTHON)
    try:
        import ensurepip  # noqa: F401
    except ImportError:
        fix = "Run `sudo apt install python{}-venv`, and then make again.".format(VERSION)
        return "{} cannot make an environment. {}".format(sys.executable, fix)
    return None


if __name__ == "__main__":
    sys.exit(why_no_environment())
