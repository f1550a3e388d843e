"""The progress bar."""

import contextlib
import sys
import threading
import time
from typing import Any

from .._extras import require
from .history import History

PATIENCE_SECONDS = 2.0  # a run that is over by then shows no bar


class Progress:
    """A bar from the start (`wanted` True), never (False), or once a watched run turns out long (None)."""

    def __init__(self, wanted: bool | None, epochs: int, history: History) -> None:
        self.epochs, self.history = epochs, history
        self.bar: Any = None
        self.due = float("inf")
        if wanted:
            self._open(history.epochs)
        elif wanted is None and _watched():
            self.due = time.monotonic() + PATIENCE_SECONDS

    def _open(self, done: float) -> None:
        layout = "{l_bar}{bar}| epoch {n:.0f}/{total} [{elapsed}<{remaining}{postfix}]"
        tqdm = require("tqdm", "viz").tqdm
        self.bar = tqdm(total=self.epochs, initial=done, bar_format=layout, miniters=0)

    def show(self, done: float) -> None:
        """Report that `done` epochs, which may be a fraction, are finished."""
        if time.monotonic() >= self.due:
            self.due = float("inf")
            with contextlib.suppress(ImportError):
                self._open(done)
        if self.bar is not None:
            latest = {"loss": self.history.loss[-1:], "validation": self.history.validation_loss[-1:]}
            text = ", ".join(f"{name} {value:.4g}" for name, values in latest.items() for value in values)
            self.bar.set_postfix_str(text, refresh=False)
            self.bar.n = done
            self.bar.update(0)

    def close(self) -> None:
        if self.bar is not None:
            self.show(self.history.epochs)
            self.bar.close()


def _watched() -> bool:
    """Whether a bar would reach a terminal or a notebook, and not a log or another thread's line."""
    interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    return interactive and threading.current_thread() is threading.main_thread()
