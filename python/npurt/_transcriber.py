"""Speech to text."""

import operator
import os
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from npurt import _native
from npurt._arrays import Array
from npurt._error import Error
from npurt._task import LockedTask
from npurt._text import checked_text

# As in npurt_tasks.h.
_TO_ENGLISH, _NO_TIMESTAMPS = 1, 2


@dataclass(frozen=True)
class Segment:
    """Times are in seconds. `text` keeps the space before it, and `tokens` has the timestamps."""

    __module__ = "npurt"
    start: float
    end: float
    text: str
    tokens: list[int]


@dataclass(frozen=True)
class Transcript:
    """`language` is None where it was to be detected, and there was no speech."""

    __module__ = "npurt"
    text: str
    language: str | None
    segments: list[Segment]


def _frames_of(samples: ArrayLike) -> Array:
    if isinstance(samples, str | bytes | os.PathLike):
        raise TypeError("'samples' takes an array; read a file with soundfile.read, for example")
    array = np.asarray(samples)
    if array.ndim not in (1, 2):
        raise Error(f"the samples are {array.shape}, and must be [frames] or [frames, channels]")
    frames = array[:, np.newaxis] if array.ndim == 1 else array
    if frames.dtype.kind == "f":
        return np.ascontiguousarray(frames, np.float32)
    if frames.dtype.name not in ("uint8", "int16", "int32"):
        raise Error(f"the samples are {frames.dtype}, and must be floats, uint8, int16 or int32")
    scaled = frames.astype(np.float32)
    scaled /= 2 ** (8 * frames.itemsize - 1)
    scaled -= frames.dtype.kind == "u"
    return scaled


class Transcriber(LockedTask[_native.Transcriber]):
    """A Whisper model: a Hugging Face folder, or a .fb file that was converted from one.

    `weights` converts it in memory, as npu-convert's flag does. The options are those of `load`.
    Threads that share it take turns.
    """

    __module__ = "npurt"
    _load = staticmethod(_native.load_transcriber)

    def transcribe(
        self,
        samples: ArrayLike,
        sample_rate: int,
        *,
        language: str | None = None,
        translate: bool = False,
        timestamps: bool = True,
        on_segment: Callable[[Segment], object] | None = None,
    ) -> Transcript:
        """`samples` are [frames] or [frames, channels]: floats from -1 to 1, or integer PCM.

        `language` is a code such as "de", and is detected by default. `translate` writes English.
        `on_segment` is told each as it is found, and must not use this transcriber.
        """
        frames, rate = _frames_of(samples), operator.index(sample_rate)
        if abs(rate) >= 2**31:
            raise Error(f"{rate} Hz is no sample rate")
        code = "" if language is None else checked_text(language, "language")
        flags = (_TO_ENGLISH if translate else 0) | (0 if timestamps else _NO_TIMESTAMPS)
        segments: list[Segment] = []
        with self._lock:
            self._native.start(frames, rate, code, flags)
            while True:
                code, fields = self._native.next()
                if fields is None:
                    break
                segments.append(Segment(*fields))
                if on_segment is not None:
                    on_segment(segments[-1])
        text = "".join(segment.text for segment in segments).strip(" ")
        return Transcript(text, code or None, segments)
