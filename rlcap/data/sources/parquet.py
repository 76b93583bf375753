"""Parquet tables, which name their photos or hold the photos' bytes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rlcap.data.embedded import (
    PARQUET_BATCH_ROWS,
    Address,
    holds_bytes,
    open_parquet,
    with_addresses,
)
from rlcap.data.records import Record
from rlcap.data.sources.columns import Columns
from rlcap.data.sources.rows import read_rows
from rlcap.data.text import MAX_ROWS, check_limit
from rlcap.runtime.errors import UserError


def is_caption_parquet(file: Path, columns: Columns) -> bool:
    with _opened(file) as table:
        return columns.fit(table.schema_arrow.names)


def read_parquet(file: Path, columns: Columns) -> Iterator[Record]:
    with _opened(file) as table:
        header, embedded = table.schema_arrow.names, _embedded_columns(table, columns)
        # The photos' bytes win over a column with their original file names.
        while embedded and (others := set(columns.image_columns(header)) - set(embedded)):
            header = ["" if i in others else name for i, name in enumerate(header)]
        layout = columns.layout(header, str(file))
        used = [*layout.images, *layout.captions, *layout.flags]
        used += [] if layout.split is None else [layout.split]
        yield from read_rows(_rows(table, file, used, embedded), layout, file)


def parquet_photos(file: Path) -> list[Path]:
    """The address of each photo that the table holds."""
    with _opened(file) as table:
        embedded = _embedded_columns(table, Columns())
        cells = (row[i] for _, row in _rows(table, file, embedded, embedded) for i in embedded)
        items = (item for cell in cells for item in (cell if isinstance(cell, list) else [cell]))
        return [item.as_path() for item in items if isinstance(item, Address)] if embedded else []


@contextmanager
def _opened(file: Path) -> Iterator[pq.ParquetFile]:
    try:
        with open_parquet(file) as table:
            check_limit(file, table.metadata.num_rows, MAX_ROWS, "rows")
            yield table
    except MemoryError:  # Arrow's is an ArrowException too
        raise UserError(f"Out of memory while reading {file}. Free some memory.") from None
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise UserError(f"{file} cannot be read as Parquet ({error}). Export it again.") from None


def _embedded_columns(table: pq.ParquetFile, columns: Columns) -> list[int]:
    names = [field.name if holds_bytes(field.type) else "" for field in table.schema_arrow]
    return columns.image_columns(names)


def _rows(
    table: pq.ParquetFile, file: Path, used: Sequence[int], embedded: Sequence[int]
) -> Iterator[tuple[str, list[Any]]]:
    """Reads only the `used` columns. The other cells are None, and photos become addresses."""
    header, number = table.schema_arrow.names, 0
    names = list(dict.fromkeys(header[i] for i in used))
    for batch in table.iter_batches(PARQUET_BATCH_ROWS if embedded else 1024, columns=names):
        for entry in batch.to_pylist():
            row = [entry.get(name) for name in header]
            for i in embedded:
                row[i] = with_addresses(row[i], Address(file, header[i], number))
            number += 1
            yield f"{file}, row {number}", row
