"""Tables whose rows name their fields: JSON Lines, a JSON list, and Parquet."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from rlcap.data.records import Record
from rlcap.data.sources.columns import Columns
from rlcap.data.sources.fields import as_object
from rlcap.data.text import numbered_lines, parse_json
from rlcap.runtime.errors import UserError


def read_json_lines(text: str, file: Path, columns: Columns) -> Iterator[Record]:
    lines = numbered_lines(text)
    rows = ((f"{file}, line {number}", parse_json(line, file, number)) for number, line in lines)
    return _read_objects(rows, file, columns)


def read_json_list(entries: list[Any], file: Path, columns: Columns) -> Iterator[Record]:
    rows = ((f"{file}, entry {number}", entry) for number, entry in enumerate(entries, 1))
    return _read_objects(rows, file, columns)


def read_parquet(file: Path, columns: Columns) -> Iterator[Record]:
    try:
        with pq.ParquetFile(file) as table:
            layout = columns.layout(table.schema_arrow.names, str(file))
            rows = (
                row
                for batch in table.iter_batches(batch_size=256)
                for row in zip(*(column.to_pylist() for column in batch.columns), strict=True)
            )
            for number, row in enumerate(rows, 1):
                yield from layout.records(row, f"{file}, row {number}")
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise UserError(f"{file} cannot be read as Parquet ({error}). Export it again.") from None


def _read_objects(
    rows: Iterable[tuple[str, Any]], file: Path, columns: Columns
) -> Iterator[Record]:
    entries = [(where, as_object(row, where)) for where, row in rows]
    if not entries:
        return
    header = list(dict.fromkeys(name for _, entry in entries for name in entry))
    layout = columns.layout(header, str(file))
    for where, entry in entries:
        records = list(layout.records([entry.get(name) for name in header], where))
        if not records and any(entry.values()):
            records = [Record("", "", where)]
        yield from records
