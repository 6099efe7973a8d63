"""A manifest's columns from and to Python and NumPy.

Arrow's own `array`, `from_pylist` and `to_numpy` import pandas where that is installed, which takes longer
than writing most manifests and their report.
"""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Column: TypeAlias = pa.Array | pa.ChunkedArray
Arrow: TypeAlias = pa.Array | pa.RecordBatch | pa.Table


class Coded(NamedTuple):
    """A column of text in which few values recur."""

    texts: list[str]
    """Null is the empty text."""
    codes: NDArray[np.integer]
    """Each row's index into `texts`."""

    def equals(self, *texts: str) -> NDArray[np.bool_]:
        """Which rows hold one of these."""
        wanted = set(texts)
        return np.array([text in wanted for text in self.texts]).take(self.codes)

    def tally(self, chosen: NDArray[np.bool_] | None = None) -> dict[str, int]:
        """How often each text occurs, in all the rows or the chosen ones."""
        codes = self.codes if chosen is None else self.codes.compress(chosen)
        counts = np.bincount(codes, minlength=len(self.texts)).tolist()
        return {text: count for text, count in zip(self.texts, counts, strict=True) if count}

    def replaced(self, other: "Coded", chosen: NDArray[np.bool_]) -> "Coded":
        """With the other's texts in the chosen rows. Each text keeps the code that it has here."""
        index = {text: code for code, text in enumerate(dict.fromkeys([*self.texts, *other.texts]))}
        theirs = np.array([index[text] for text in other.texts], np.int32).take(other.codes)
        return Coded(list(index), np.where(chosen, theirs, self.codes))

    def column(self) -> pa.Array:
        return take(array_of([text or None for text in self.texts], pa.string()), self.codes)


def table_of(rows: Sequence[Mapping[str, Any]], schema: pa.Schema) -> pa.Table:
    """A column that a row lacks is null, and other keys are dropped."""
    given = set().union(*rows)
    columns = [
        array_of([row.get(name) for row in rows], kind) if name in given else pa.nulls(len(rows), kind)
        for name, kind in zip(schema.names, schema.types, strict=True)
    ]
    return pa.Table.from_arrays(columns, schema=schema)


def array_of(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    """Of texts, bytes, numbers or truth values, or lists or dicts of those. None is null, but for a dict."""
    if pa.types.is_struct(kind):
        return table_of(values, pa.schema(kind)).to_struct_array().chunk(0)
    known = pa.py_buffer(np.packbits(np.array([value is not None for value in values], bool), None, "little"))
    if pa.types.is_primitive(kind):
        doubles = pa.py_buffer(np.array(values, np.float64))
        return pa.Array.from_buffers(pa.float64(), len(values), [known, doubles]).cast(kind)
    text = kind == pa.string()
    parts = [b"" if value is None else value.encode() if text else value for value in values]
    starts = pa.py_buffer(np.cumsum([0, *map(len, parts)], dtype=np.int32))
    if not pa.types.is_list(kind):
        return pa.Array.from_buffers(kind, len(values), [known, starts, pa.py_buffer(b"".join(parts))])
    elements = array_of(list(chain.from_iterable(parts)), kind.value_type)
    return pa.Array.from_buffers(kind, len(values), [known, starts], children=[elements])


def take(table: Arrow, rows: NDArray[np.integer]) -> Arrow:
    return table.take(
        pa.Array.from_buffers(pa.int64(), len(rows), [None, pa.py_buffer(rows.astype(np.int64))])
    )


def numbers(column: Column) -> NDArray[np.floating]:
    """With NaN for null."""
    if not len(column):
        return np.zeros(0)
    return np.asarray(pa.RecordBatch.from_arrays([_whole(column)], ["values"]).to_tensor(null_to_nan=True))[
        :, 0
    ]


def flags(condition: Column) -> NDArray[np.bool_]:
    """False where the condition is unknown."""
    return numbers(condition.cast(pa.uint8())) == 1


def coded(column: Column) -> Coded:
    """Quickest if it was read as a dictionary."""
    encoded = _whole(column.dictionary_encode())
    texts = list(dict.fromkeys([*encoded.dictionary.to_pylist(), ""]))
    if not encoded.null_count:
        return Coded(texts, np.asarray(np.from_dlpack(encoded.indices), np.int32))
    codes = numbers(encoded.indices)
    return Coded(texts, np.where(np.isnan(codes), texts.index(""), codes).astype(np.int32))


def _whole(column: Column) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return pa.concat_arrays(column.chunks or [pa.nulls(0, column.type)])
