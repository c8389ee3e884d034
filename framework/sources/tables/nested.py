"""JSON lines and Parquet as tables. A row's list of objects becomes a row for each."""

import dataclasses
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from framework.core.cache import cached_folder, digest, file_stamp
from framework.core.console import say
from framework.core.errors import DataError, first_line, missing_extra
from framework.core.storage import read_json, write_json
from framework.core.tables import Table
from framework.core.text import read_text

EXTRACTED = "#"  # in the name of an image that was taken out of a Parquet file, between its row and its column


@dataclasses.dataclass(frozen=True)
class NestedTable(Table):
    cells: list[tuple[int, list[str]]] = dataclasses.field(default_factory=list)

    def rows(self, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
        return iter(self.cells)


def read_json_lines(path: Path) -> Table:
    rows = []
    for line, text in enumerate(read_text(path).split("\n"), 1):
        try:
            rows += [(line, dict(json.loads(text)))] if text.strip() else []
        except (ValueError, TypeError, RecursionError) as error:
            raise DataError(
                f"{path}, line {line} is no JSON object: {first_line(error)}.", "Repair it there."
            ) from None
    return _as_table(path, rows)


def read_parquet(path: Path) -> Table:
    """Its images go into the cache as files, once, and the cells name them."""
    folder = cached_folder("unpacked", digest(*file_stamp(path)), lambda folder: _extract(path, folder))
    saved = read_json(folder / "rows.json")
    located = (row | {name: str(folder / row[name]) for name in saved["images"] if row[name]} for row in saved["rows"])
    return _as_table(path, enumerate(located, 1))


def _extract(path: Path, folder: Path) -> None:
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError:
        raise missing_extra("reading Parquet", "parquet") from None
    say(f"data: unpacking {path.name} into the cache, once.")
    rows, images = list[dict[str, Any]](), dict[str, None]()
    try:
        file = pq.ParquetFile(path)
        described = json.loads((file.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
        features = described.get("info", {}).get("features", {})
        for row in (row for batch in file.iter_batches(256) for row in batch.to_pylist()):
            for name, value in row.items():
                is_picture = isinstance(value, dict) and "bytes" in value
                if isinstance(content := value["bytes"] if is_picture else value, bytes):
                    row[name], images[name] = f"{len(rows)}{EXTRACTED}{list(row).index(name)}.png", None
                    (folder / row[name]).write_bytes(content)  # read by content, whatever the suffix
                else:
                    row[name] = value.get("path") if is_picture else _named(value, features.get(name))
            rows.append(json.loads(json.dumps(row, default=str)))
    except (pa.ArrowException, ValueError) as error:
        raise DataError(f"cannot read {path}: {first_line(error)}.", "Copy or download it again.") from None
    write_json(folder / "rows.json", {"images": list(images), "rows": rows})


def _named(value: Any, feature: Any) -> Any:
    """Class ids become names, where Hugging Face's description of the column has them."""
    feature = feature[0] if isinstance(feature, list) and feature else feature
    if not isinstance(feature, dict):
        return value
    feature = feature.get("feature", feature)
    if isinstance(value, list):
        return [_named(item, feature) for item in value]
    if isinstance(value, dict):
        return {key: _named(item, feature.get(key)) for key, item in value.items()}
    names = feature.get("names")
    if not (isinstance(names, list) and isinstance(value, int)):
        return value
    return None if value == -1 else names[value] if 0 <= value < len(names) else value


def _as_table(path: Path, rows: Iterable[tuple[int, dict[str, Any]]]) -> Table:
    flat = [(line, own) for line, row in rows for own in _flattened(row)]
    header = list(dict.fromkeys(key for _, row in flat for key in row))
    cells = [(line, [_cell(row.get(key)) for key in header]) for line, row in flat]
    return NestedTable(path, "", "\t", [(0, header), *cells])


def _flattened(row: dict[str, Any]) -> list[dict[str, Any]]:
    for name, value in row.items():
        objects = value
        if isinstance(value, dict) and value and all(isinstance(column, list) for column in value.values()):
            longest = max(map(len, value.values()))
            padded = {key: column + [None] * (longest - len(column)) for key, column in value.items()}
            objects = [{key: column[place] for key, column in padded.items()} for place in range(longest)]
        if isinstance(objects, list) and (objects or value != []) and all(isinstance(one, dict) for one in objects):
            rest = {key: item for key, item in row.items() if key != name}
            return [one | rest for one in objects] or [rest]
    return [row]


def _cell(value: Any) -> str:
    return "" if value is None else value.strip() if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
