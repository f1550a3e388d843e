"""Which line of the user's code is running."""

import linecache
import os
import sys
from types import FrameType
from typing import NamedTuple

import numpy as np

_LIBRARIES = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.dirname(np.__file__) + os.sep,
    sys.modules["contextlib"].contextmanager.__code__.co_filename,
)


class Source(NamedTuple):
    """A line of the user's code."""

    file: str
    line: int
    function: str

    @property
    def code(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def __str__(self) -> str:
        where = f"{self.file}:{self.line}, in {self.function}"
        return f"{where}: {self.code}" if self.code else where


def calling_line() -> Source | None:
    """The innermost running line outside this package and NumPy."""
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and frame.f_code.co_filename.startswith(_LIBRARIES):
        frame = frame.f_back
    return frame and Source(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
