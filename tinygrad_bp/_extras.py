"""Optional dependencies, imported on first use."""

import importlib
from typing import Any


def require(module: str, extra: str) -> Any:
    """Import `module`, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This needs {module.partition('.')[0]}, which could not be imported ({error}). "
            f'Install it by running, in your clone of tinygrad_bp: pip install ".[{extra}]"'
        ) from error
