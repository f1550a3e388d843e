"""Data as people hold it, turned into arrays of finite numbers or refused with the cause named."""

import sys
from collections.abc import Iterator, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np

from ..engine.tensor import Tensor

_BLOCK = 1 << 20  # elements checked at a time, which bounds the memory that checking takes
_MOST_NAMED = 12


def numbers(data: Any, name: str, dtype: Any) -> np.ndarray:
    """`data` as an array with at least one axis, whose entries are all finite in the float type `dtype`.

    An ndarray of numbers is returned as it is, in its own dtype.
    """
    array, labels, unreadable = _as_array(data, name)
    if not array.ndim:
        raise ValueError(
            f"{name} must have one row per example, but is {data!r:.60}. Pass a list or an array."
        )
    largest = np.finfo(dtype).max
    if unreadable or (
        array.dtype.kind == "f" and not all((np.abs(b) <= largest).all() for b in _blocks(array))
    ):
        raise ValueError(_complaint(array, name, labels, unreadable, np.dtype(dtype)))
    return array


def check_paired(x: Any, y: Any, names: tuple[str, str]) -> None:
    """Refuse pandas objects that hold the same rows in different orders, as rows are paired by position."""
    if _is_pandas(x) and _is_pandas(y) and not x.index.equals(y.index) and x.index.is_unique:
        if len(x) == len(y) and x.index.isin(y.index).all():
            raise ValueError(
                f"{names[0]} and {names[1]} have the same index in different orders, and rows are paired by "
                "position. Take .loc[x.index] of the second to pair them by label, or its .to_numpy() if the "
                "order is right."
            )


def check_columns(data: Any, name: str, known: list[Any] | None) -> None:
    """Refuse a frame, or one of its rows, that has a `known` column in another place."""
    if known is not None and _is_pandas(data) and data.shape[-1] == len(known):
        labels, places = list(data.axes[-1]), set(known)
        if any(label != old and label in places for label, old in zip(labels, known)):
            raise ValueError(
                f"{name} has the columns {labels!r:.300}, but the model was trained on {known!r:.300}, and "
                "takes them by position. Pass x[model.feature_names_in_], or x.to_numpy() to keep its order."
            )


def column_labels(data: Any) -> list[Any] | None:
    """The column names of a data frame."""
    return list(data.columns) if _is_pandas(data) and data.ndim == 2 else None


def _is_pandas(data: Any) -> bool:
    pandas = sys.modules.get("pandas")  # whoever holds a frame has imported it
    return pandas is not None and isinstance(data, (pandas.DataFrame, pandas.Series))


def _blocks(array: np.ndarray) -> Iterator[np.ndarray]:
    rows = max(1, _BLOCK * len(array) // max(array.size, 1))
    return (array[start : start + rows] for start in range(0, len(array), rows))


def _as_array(data: Any, name: str) -> tuple[np.ndarray, Sequence[Any] | None, dict[int, Any]]:
    """The array, with NaN in missing cells; its column labels; and a sample of each unreadable column."""
    if type(data) is np.ndarray and data.dtype.kind in "fiub":
        return data, None, {}
    if isinstance(data, Tensor):
        return np.asarray(data.concrete("fit or predict")), None, {}
    if hasattr(data, "toarray"):
        raise TypeError(f"{name} is a sparse matrix, and models take dense arrays. Pass {name}.toarray().")
    if _is_pandas(data):
        labels = column_labels(data)
        array = data.to_numpy()
        if array.dtype.kind in "fiub":
            return array, labels, {}
        columns = [data] if labels is None else [column for _, column in data.items()]
        return _from_columns([column.to_numpy() for column in columns], data.shape, labels)
    if np.ma.is_masked(data):
        data = np.where(data.mask, None, data.data)
    try:
        array = np.asarray(data)
    except ValueError as error:
        raise ValueError(f"The rows of {name} differ in length. Pad or cut them to one shape.") from error
    if array.dtype.kind in "fiub" or not array.ndim:
        return array, None, {}
    if array.dtype.names and array.ndim == 1:
        fields = array.dtype.names
        return _from_columns([array[field] for field in fields], (len(array), len(fields)), fields)
    if not isinstance(data, np.ndarray):
        array = np.asarray(data, dtype=object)  # one string must not turn the numbers beside it into text
    return _from_columns(list(array.T) if array.ndim == 2 else [array.ravel()], array.shape, None)


def _from_columns(
    columns: list[np.ndarray], shape: tuple[int, ...], labels: Sequence[Any] | None
) -> tuple[np.ndarray, Sequence[Any] | None, dict[int, Any]]:
    missing = getattr(sys.modules.get("pandas"), "NA", None)
    unreadable = {}
    for index, column in enumerate(columns):
        if column.dtype.kind in "fiub":
            continue
        cells = [np.nan if cell is None or cell is missing else cell for cell in column]
        strange = [cell for cell in cells if not _is_number(cell)]
        if strange:
            unreadable[index] = strange[0]
        columns[index] = np.zeros(len(cells)) if strange else np.array([_plain(cell) for cell in cells])
    array = np.stack(columns, axis=1).reshape(shape) if columns else np.empty(shape)
    return array, labels, unreadable


def _is_number(cell: Any) -> bool:
    return isinstance(cell, (Real, Decimal, np.bool_)) and not isinstance(cell, np.timedelta64)


def _plain(cell: Any) -> int | float:
    """Whole numbers stay whole, as they may be indices."""
    return int(cell) if isinstance(cell, (int, np.integer)) and -(2**63) <= int(cell) < 2**63 else float(cell)


def _complaint(
    array: np.ndarray, name: str, labels: Sequence[Any] | None, unreadable: dict[int, Any], dtype: np.dtype
) -> str:
    """Every column that cannot be used, with what is wrong with it and what to do."""
    faults = []
    cures: dict[str, None] = {}
    for index, column in enumerate(array.T if array.ndim == 2 else [array]):
        where = f"column {index if labels is None else labels[index]!r}" if array.ndim == 2 else "it"
        if index in unreadable:
            sample = unreadable[index]
            text = isinstance(sample, (str, bytes))
            faults.append(
                f"{where} holds {'text' if text else type(sample).__name__}, such as {str(sample)!r:.40}"
            )
            cures[
                "Turn text and dates into numbers (pd.get_dummies for inputs, pd.factorize for class labels) "
                "or leave those columns out."
            ] = None
        for what, found, cure in [
            ("missing (NaN)", np.isnan(column), "Fill missing values or drop their rows (fillna, dropna)."),
            (
                f"infinite in {dtype}",
                np.abs(column) > np.finfo(dtype).max,
                "Rescale or drop the infinite values.",
            ),
        ]:
            if found.any():
                count, row = found.sum(), np.unravel_index(found.argmax(), found.shape)[0]
                values = "1 value that is" if count == 1 else f"{count:,} values that are"
                faults.append(f"{where} has {values} {what}, first in row {row}")
                cures[cure] = None
    if len(faults) > _MOST_NAMED:
        faults[_MOST_NAMED:] = [f"and {len(faults) - _MOST_NAMED} more"]
    return "\n  ".join([f"{name} must hold only finite numbers, but", *faults]) + "\n" + " ".join(cures)
