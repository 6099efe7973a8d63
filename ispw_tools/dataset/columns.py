"""A manifest's columns from and to Python and NumPy.

Arrow's own `array`, `from_pylist` and `to_numpy` import pandas where that is installed, which takes longer
than writing most manifests and their report.
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


class Coded(NamedTuple):
    """A column of text in which few values recur."""

    texts: list[str]
    """Null is the empty text."""
    codes: NDArray[np.intp]
    """Each row's index into `texts`."""


def table_of(rows: Sequence[Mapping[str, Any]], schema: pa.Schema) -> pa.Table:
    """A column that a row lacks is null, and other keys are dropped."""
    given = set().union(*rows)
    columns = [
        array_of([row.get(name) for row in rows], kind) if name in given else pa.nulls(len(rows), kind)
        for name, kind in zip(schema.names, schema.types, strict=True)
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def array_of(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """Of texts, numbers, truth values, or lists of those. None is null."""
    known = pa.py_buffer(np.packbits(np.array([value is not None for value in values], bool), None, "little"))
    if pa.types.is_primitive(kind):
        doubles = pa.py_buffer(np.array(values, np.float64))
        return pa.Array.from_buffers(pa.float64(), len(values), [known, doubles]).cast(kind)
    text = kind == pa.string()
    parts = [b"" if value is None else value.encode() if text else value for value in values]
    starts = pa.py_buffer(np.cumsum([0, *map(len, parts)], dtype=np.int32))
    if text:
        return pa.Array.from_buffers(kind, len(values), [known, starts, pa.py_buffer(b"".join(parts))])
    elements = array_of(list(chain.from_iterable(parts)), kind.value_type)
    return pa.Array.from_buffers(kind, len(values), [known, starts], children=[elements])


def numbers(column: pa.Array) -> NDArray[np.floating]:
    """With NaN for null."""
    if not len(column):
        return np.zeros(0)
    return np.asarray(pa.RecordBatch.from_arrays([column], ["values"]).to_tensor(null_to_nan=True))[:, 0]


def flags(condition: pa.Array) -> NDArray[np.bool_]:
    """False where the condition is unknown."""
    return numbers(condition.cast(pa.uint8())) == 1


def coded(column: pa.DictionaryArray) -> Coded:
    texts = [*column.dictionary.to_pylist(), ""]
    return Coded(texts, np.fmin(numbers(column.indices), len(texts) - 1).astype(np.intp))


def tally(column: Coded, chosen: NDArray[np.bool_] | None = None) -> dict[str, int]:
    """How often each text occurs in the chosen rows."""
    codes = column.codes if chosen is None else column.codes[chosen]
    counts = np.bincount(codes, minlength=len(column.texts)).tolist()
    return {text: count for text, count in zip(column.texts, counts, strict=True) if count}
