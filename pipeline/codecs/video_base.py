"""What reading and writing video share: PyAV, its errors, and what a decoder must be told."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..base.arrays import Integers
from ..base.extras import missing_extra
from ..base.limits import MAX_PIXELS
from ..errors import ShardlineError

TRANSPOSE, FLIP_ROWS, FLIP_COLUMNS = 1, 2, 4  # The bits of a turn, which apply in this order.
DEFAULT_RATE = 30.0
# The codecs whose packets are stored as they are. FFmpeg's own "av1" needs a GPU.
DECODERS = {name: name for name in ("h264", "hevc", "vp9", "mpeg4", "mjpeg")} | {"av1": "libdav1d"}

Frame = NDArray[np.uint8]


class Stream(NamedTuple):
    """What a container tells a decoder. The size is from before the turn."""

    codec: str
    extradata: bytes
    height: int
    width: int
    turn: int
    colorspace: int  # FFmpeg's numbers, for where the packets do not say.
    color_range: int

    def number(self) -> int:
        """For tables to refer to it, within this process."""
        if self not in _numbers:
            _streams[number := next(_counter)] = self
            _numbers[self] = number
        return _numbers[self]

    @staticmethod
    def numbered(number: int) -> "Stream":
        return _streams[number]

    @property
    def shape(self) -> tuple[int, int, int]:
        is_transposed = self.turn & TRANSPOSE
        return (self.width, self.height, 3) if is_transposed else (self.height, self.width, 3)

    @property
    def decoder(self) -> str:
        return DECODERS[self.codec]

    @property
    def options(self) -> dict[str, str]:
        colours = {"colorspace": str(self.colorspace), "color_range": str(self.color_range)}
        return colours | {"threads": "1", "max_pixels": str(MAX_PIXELS)}


_numbers: dict[Stream, int] = {}
_streams: dict[int, Stream] = {}
_counter = count()


class Packets(NamedTuple):
    """Runs of packets in memory, each of which starts with a keyframe."""

    addresses: Integers
    sizes: Integers
    is_last: NDArray[np.bool_]  # Of its run.
    targets: Integers  # The address of room for its frame, or 0 if that is not wanted.

    def some(self, first: int, stop: int) -> "Packets":
        return Packets._make(column[first:stop] for column in self)


def pyav() -> Any:
    try:
        import av
    except ImportError as error:
        raise missing_extra("Video needs PyAV", "video") from error
    return av


@contextmanager
def explained(problem: str) -> Iterator[None]:
    """Turns FFmpeg's errors into ours."""
    try:
        yield
    except pyav().FFmpegError as error:
        raise ShardlineError(f"{problem}: {error.strerror}") from error


def turn_of(frame: Any) -> int:
    """From a decoded frame's display matrix, to the nearest right angle."""
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return 0
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
    if abs(b) > abs(a):
        return int(TRANSPOSE + FLIP_ROWS * (b < 0) + FLIP_COLUMNS * (c < 0))
    return int(FLIP_ROWS * (d < 0) + FLIP_COLUMNS * (a < 0))


def rgb_of(frame: Any, stream: Stream, converter: Any) -> Frame:
    """As displayed. If a stream changes its size, its frames are scaled to that of the first."""
    pixels = converter.reformat(frame, stream.width, stream.height, "rgb24", threads=1).to_ndarray()
    pixels = pixels.swapaxes(0, 1) if stream.turn & TRANSPOSE else pixels
    down, across = (-1 if stream.turn & flip else 1 for flip in (FLIP_ROWS, FLIP_COLUMNS))
    return np.ascontiguousarray(pixels[::down, ::across])
