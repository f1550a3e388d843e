"""Optional dependencies, imported on first use."""

import importlib
from typing import Any


def how_to_install(extra: str) -> str:
    """The project is not on PyPI, so an extra cannot be asked for by the project's name."""
    return f'To get it, run this in your clone of tinygrad_bp: pip install ".[{extra}]"'


def require(module: str, extra: str) -> Any:
    """Import `module`, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, which could not be imported ({error}). "
            + how_to_install(extra)
        ) from error
