"""Saving and loading: a versioned .npz, written atomically and read without unpickling.

Format 1 is a zip of .npy members. The member MANIFEST holds the bytes of the JSON object
{"format": 1, "content": node}. A node is null, a boolean, a number or a string, which stands for itself, or
an object with one key: {"dict": [[key, node], ...]}, {"list": [...]}, {"tuple": [...]}, {"array": member} or
{"scalar": member}.
"""

import contextlib
import json
import math
import os
import re
import shutil
import zipfile
from collections.abc import Mapping
from typing import IO, Any

import numpy as np

from ..engine.tensor import Tensor

FORMAT = 1
MANIFEST = "__tinygrad_bp__"
MAX_BYTES = 2**32
_KINDS = "biufcSU"  # numbers and text
_PLAIN = (type(None), bool, int, float, str)
_JSON_GROWTH = 32  # parsed, a byte of JSON takes up to about this many

Path = str | os.PathLike[str]


def save(state: Any, path: Path | IO[bytes]) -> None:
    """Write arrays, numbers and strings, nested in dicts, lists and tuples, to an .npz file.

    The file is replaced in one step: whatever goes wrong, it holds either the old contents or the new.
    Tensors are saved as their arrays. `path` is used as given, and may also be an open binary file.
    """
    if not isinstance(path, (str, os.PathLike)) and not hasattr(path, "write"):
        raise TypeError(f"Expected save(state, path), but the second argument is a {type(path).__name__}.")
    arrays = {MANIFEST: np.empty(0)}  # reserves the name
    manifest = json.dumps({"format": FORMAT, "content": _encode(state, (), arrays)})
    arrays[MANIFEST] = np.frombuffer(manifest.encode(), np.uint8)
    if isinstance(path, (str, os.PathLike)):
        _replace(check_destination(path), arrays)
    else:
        _write(path, arrays)


def check_destination(path: Path) -> str:
    """The file that saving to `path` would replace, if it can be."""
    target = os.path.realpath(path)
    folder = os.path.dirname(target)
    if not os.path.isdir(folder):
        raise FileNotFoundError(f"Cannot save to {path}: there is no folder {folder}. Create it first.")
    if os.path.exists(target) and not os.path.isfile(target):
        raise OSError(f"Cannot save to {path}, which is not a regular file. Give a name such as model.npz.")
    if not os.access(folder, os.W_OK) or (os.path.exists(target) and not os.access(target, os.W_OK)):
        raise PermissionError(f"Cannot save to {path}: it or its folder is read-only. Choose another place.")
    return target


def _replace(target: str, arrays: dict[str, np.ndarray]) -> None:
    partial = f"{target}.{os.urandom(4).hex()}.partial"
    try:
        with open(partial, "xb") as file:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, partial)
            _write(file, arrays)
            file.flush()
            os.fsync(file.fileno())
        os.replace(partial, target)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(partial)


def _write(file: IO[bytes], arrays: dict[str, np.ndarray]) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            # A bare ZipInfo has a fixed date, so equal contents give equal files.
            with archive.open(zipfile.ZipInfo(f"{name}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, version=(1, 0), allow_pickle=False)


def _encode(value: Any, keys: tuple[Any, ...], arrays: dict[str, np.ndarray]) -> Any:
    """The manifest's node for `value`. Its arrays go into `arrays`, named after their keys."""
    if isinstance(value, Tensor):
        value = value.numpy()
    if isinstance(value, (np.ndarray, np.generic)):
        if value.dtype.kind in _KINDS and not np.ma.is_masked(value):
            name = "/".join(re.sub(r"^\.*$|[^\w.-]", "_", str(key)) for key in keys)[:200] or "array"
            while name in arrays:
                name = f"{name}~{len(arrays)}"
            arrays[name] = np.asarray(value)
            return {"array" if isinstance(value, np.ndarray) else "scalar": name}
    elif isinstance(value, _PLAIN):
        return value
    elif isinstance(value, Mapping):
        pairs = [(_encode(key, keys, arrays), _encode(v, (*keys, key), arrays)) for key, v in value.items()]
        return {"dict": pairs}
    elif isinstance(value, (list, tuple)):
        items = [_encode(item, (*keys, index), arrays) for index, item in enumerate(value)]
        return {"list" if isinstance(value, list) else "tuple": items}
    what = type(value).__name__ + (f" of {value.dtype}" if isinstance(value, np.ndarray) else "")
    cure = "Save its .state_dict()." if hasattr(value, "state_dict") else "Convert it to one of those."
    raise TypeError(
        f"Cannot save state{''.join(f'[{key!r}]' for key in keys)}, a {what}: a file holds only plain "
        f"arrays, numbers, strings and None, in dicts, lists and tuples. {cure}"
    )


class _Refusal(ValueError):
    """A file that may be intact, but that will not be read."""


def load(path: Path | IO[bytes], *, max_bytes: int = MAX_BYTES) -> Any:
    """Read what `save` wrote. Nothing is unpickled, so a file cannot run code.

    A damaged, foreign or newer file raises ValueError, as does one that would unpack to more than
    `max_bytes` (4 GiB by default).
    """
    with open(path, "rb") if isinstance(path, (str, os.PathLike)) else contextlib.nullcontext(path) as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _read(archive, max_bytes)
        except _Refusal as refusal:
            raise ValueError(f"Cannot load {path}: {refusal}") from None
        except MemoryError:
            raise
        except Exception as error:  # zipfile, zlib, json and NumPy each have their own for damaged bytes
            raise ValueError(
                f"Cannot load {path}: it is truncated, damaged or not a file from tb.save "
                f"({type(error).__name__}: {error!s:.200}). Copy or save it again."
            ) from error


def _read(archive: zipfile.ZipFile, max_bytes: int) -> Any:
    members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    if MANIFEST not in members:
        raise _Refusal(
            "it was not written by tb.save. Read a plain .npz with dict(np.load(path)), and bring weights "
            "from PyTorch through safetensors."
        )
    size = sum(member.file_size for member in members.values()) + _JSON_GROWTH * members[MANIFEST].file_size
    if size > max_bytes:
        raise _Refusal(
            f"it would unpack to about {size:,} bytes, past the limit of {max_bytes:,}. If you trust it, "
            "pass a larger max_bytes."
        )

    def array(name: str) -> np.ndarray:
        member = members.pop(name)  # each is read once, or the limit would not hold
        with archive.open(member) as file:
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            if dtype.kind not in _KINDS:
                raise _Refusal(f"{name!r} holds {dtype}, which tb.save never writes. Nothing was unpickled.")
            if file.tell() + math.prod(shape) * dtype.itemsize != member.file_size:
                raise ValueError(f"the size of {name!r} does not fit its shape {shape}")
            file.seek(0)
            return np.lib.format.read_array(file, allow_pickle=False)

    def decode(node: Any) -> Any:
        if isinstance(node, _PLAIN):
            return node
        [(kind, content)] = node.items()
        if kind == "dict":
            return {decode(key): decode(value) for key, value in content}
        if kind in ("array", "scalar"):
            return array(content) if kind == "array" else array(content)[()]
        return {"list": list, "tuple": tuple}[kind](map(decode, content))

    manifest = json.loads(array(MANIFEST).tobytes())
    if manifest["format"] != FORMAT:
        raise _Refusal(
            f"it has format {manifest['format']!r:.20}, and this version reads format {FORMAT}. "
            "Load it with a newer tinygrad_bp."
        )
    return decode(manifest["content"])
