"""Pixels as a PNG, and text in one.

Pillow tries filters on every line, which takes a third of a plot's time and gains little on flat colours.
"""

from __future__ import annotations

import struct
import zlib
from typing import Mapping

import numpy as np
from numpy.typing import NDArray

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEAD_BYTES = len(_SIGNATURE) + 25  # with the first chunk, which gives the size
_INCHES_PER_METRE = 1 / 0.0254


def encode(rgba: NDArray[np.uint8], dots_per_inch: float) -> bytes:
    height, width, _ = rgba.shape
    lines = np.insert(rgba.reshape(height, -1), 0, 0, axis=1)  # each begins with its filter: none
    density = round(dots_per_inch * _INCHES_PER_METRE)
    chunks = [
        _chunk(b"IHDR", struct.pack(">2I5B", width, height, 8, 6, 0, 0, 0)),
        _chunk(b"pHYs", struct.pack(">2IB", density, density, 1)),
        _chunk(b"IDAT", zlib.compress(lines.data, 3)),
        _chunk(b"IEND", b""),
    ]
    return b"".join([_SIGNATURE, *chunks])


def with_text(picture: bytes, texts: Mapping[str, str]) -> bytes:
    chunks = [_chunk(b"iTXt", key.encode() + bytes(5) + text.encode()) for key, text in texts.items()]
    return b"".join([picture[:_HEAD_BYTES], *chunks, picture[_HEAD_BYTES:]])


def _chunk(kind: bytes, content: bytes) -> bytes:
    return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))
