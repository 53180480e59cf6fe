"""A synthetic tree for each Jetson. None was taken from hardware: they follow the documented layouts.

root = build("orin-nano", tmp_path)
put(root, gpu_folder("orin-nano") + "/load", 500)
"""

from jetgauge.sampling.sampler import open_sampler
from jetgauge.sources.simulated.layout import write_files
from support.boards.catalogue import BOARDS
from support.boards.parts import SYNTHETIC_NOTE

__all__ = ["BOARDS", "build", "gpu_folder", "put", "read", "remove"]

_ROOT_ONLY = ("/sys/kernel/debug/", "/sys/bus/i2c/drivers/ina3221x/")


def build(board, folder, *, as_root=True):
    """Write the board's tree in folder/board. Without `as_root`, what only root may read is left out."""
    root = folder / board
    files = {
        path: content for path, content in BOARDS[board].items() if as_root or not path.startswith(_ROOT_ONLY)
    }
    write_files(root, {"/SYNTHETIC": SYNTHETIC_NOTE, **files})
    return root


def gpu_folder(board):
    """The path of the folder that holds `load` and `railgate_enable`."""
    return next(path for path in BOARDS[board] if path.endswith("/railgate_enable")).rpartition("/")[0]


def put(root, path, content):
    """Replace one file atomically. A link on the way is followed."""
    folder, _, name = path.rpartition("/")
    write_files((root / folder.lstrip("/")).resolve(), {name: content})


def remove(root, path):
    (root / path.lstrip("/")).unlink()


def read(root, source="kernel"):
    """One complete Reading of the tree."""
    with open_sampler(source, root) as sampler:
        return sampler.latest()
