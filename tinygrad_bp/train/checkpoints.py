"""The file from which an interrupted `fit` goes on."""

import os
import time
import zlib
from typing import Any

import numpy as np

from .files import MAX_BYTES, Path, check_destination, load, save
from .history import History
from .problem import Problem


class Checkpoint:
    """Holds the state after the latest epoch, and writes it at most every `seconds`."""

    def __init__(self, path: Path, resume: bool, seconds: float) -> None:
        self.path = check_destination(path)  # absolute, in case a callback changes directory
        self.seconds = seconds
        self.settings: dict[str, Any] = {}
        self.saved: dict[str, Any] | None = None
        self._unwritten: dict[str, Any] | None = None
        self._due = 0.0
        if not os.path.exists(self.path):
            return
        if not resume:
            raise FileExistsError(
                f"The checkpoint {path} exists already. Pass resume=True to go on from it, or delete it or "
                "choose another name to start afresh."
            )
        saved = load(self.path, max_bytes=MAX_BYTES + os.path.getsize(self.path))  # ours is not compressed
        if not isinstance(saved, dict) or saved.get("checkpoint") != 1:
            raise ValueError(
                f"{path} is not a checkpoint from this version of fit. To start from saved weights, call "
                "model.load_state_dict(tb.load(path)) and give the checkpoint another name."
            )
        self.saved = saved

    def belongs_to(self, problem: Problem, **settings: Any) -> None:
        """Note what identifies the run, and refuse to resume from a different one."""
        mark = lambda array: f"{array.dtype}{list(array.shape)}, checksum {zlib.crc32(array):08x}"
        marks = [mark(part.read()) for part in [problem.x, *problem.targets]]
        self.settings = dict(zip(["x", "y", "sample_weight"], marks))
        self.settings |= {"validation": list(map(mark, problem.validation or ())), **settings}
        if self.saved is not None:
            theirs = self.saved["settings"]
            changes = [
                f"{name} was {theirs.get(name)!r}, and is now {self.settings.get(name)!r}"
                for name in theirs | self.settings
                if theirs.get(name) != self.settings.get(name)
            ]
            if changes:
                raise ValueError(
                    "\n  ".join([f"The checkpoint {self.path} is from a different run:", *changes])
                    + "\nRepeat the original call, or give this run a checkpoint of its own."
                )

    def offer(self, state: dict[str, Any], history: History) -> None:
        self._unwritten = {**state, "epochs": history.epochs, "best_epoch": history.best_epoch}
        self._unwritten["stalled"] = history.stopped == "stalled"
        if time.monotonic() >= self._due:
            self.write(history)

    def write(self, history: History) -> None:
        if self._unwritten is not None:
            epochs = self._unwritten["epochs"]
            losses = {name: np.array(getattr(history, name)[:epochs]) for name in ("loss", "validation_loss")}
            save({"checkpoint": 1, "settings": self.settings, **self._unwritten, **losses}, self.path)
            self._unwritten = None
            self._due = time.monotonic() + self.seconds
