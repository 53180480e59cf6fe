"""Starting another process of ours, and keeping NumPy's threads off the cores."""

from __future__ import annotations

import os
import sys

# Importing NumPy would set a thread spinning on each core, which shows in a board's power.
_OURS = {} if "OPENBLAS_NUM_THREADS" in os.environ else {"OPENBLAS_NUM_THREADS": "1"}


def command(module: str, function: str) -> list[str]:
    """It finds the modules that we do. `-m` would import whatever lies in its folder, perhaps as root."""
    find = f"import sys; sys.path[:] = {list(map(str, sys.path))!a}"
    return [sys.executable, "-c", f"{find}; from {module} import {function}; {function}()"]


def spare_the_cores() -> None:
    os.environ.update(_OURS)


def our_environment() -> dict[str, str]:
    return {**os.environ, **_OURS}


def users_environment() -> dict[str, str]:
    """A measured command must get as many threads as it would without us."""
    return {name: value for name, value in os.environ.items() if _OURS.get(name) != value}
