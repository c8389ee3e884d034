"""CSV in and out: as spreadsheets save it, and safe to open in one."""

import csv
import dataclasses
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from framework.core.errors import DataError
from framework.io.paths import IMAGE_SUFFIXES, fold
from framework.io.text import number, read_text

_FORMULA = re.compile(r"'*[-=+@\t\r]")


def column_key(name: str) -> str:
    return re.sub(r"[\W_]", "", fold(name))


def is_number(cell: str) -> bool:
    try:
        number(cell)
    except ValueError:
        return False
    return True


@dataclasses.dataclass(frozen=True)
class Table:
    path: Path
    text: str
    delimiter: str

    @classmethod
    def read(cls, path: Path) -> "Table":
        text = re.sub(r"\Asep=.\n", "\n", read_text(path), flags=re.IGNORECASE)
        # Semicolons and tabs come first: where they divide the rows, commas are decimal marks.
        by_commas = cls(path, text, ",")._widths()
        for delimiter in ";\t|,":
            table = cls(path, text, delimiter)
            widths = table._widths()
            if widths[1] and len(by_commas) == 1 and not by_commas[1]:
                continue  # commas divide every row, and this only the tags within a cell
            if sum(rows for width, rows in widths.items() if width > 1) > widths[1]:
                return table
        spaced = re.sub(
            r"(?im)^(.+?\.(?:png|jpe?g|bmp|tiff?|webp)) +(.*)$", lambda row: "\t".join([row[1], *row[2].split()]), text
        )
        return table if spaced == text else cls(path, spaced, "\t")  # Caffe's lists: a path, a space and a label

    def rows(self, strict: bool = True) -> Iterator[tuple[int, list[str]]]:
        """Each row that is not empty, with its line number."""
        reader = csv.reader(io.StringIO(self.text), delimiter=self.delimiter, skipinitialspace=True)
        start = 1
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                if strict and reader.line_num > start and self._swallows_rows(cells):
                    raise DataError(
                        f"{self.path}, line {start}: a quote opens there, and swallows the rows after it.",
                        "Close the quote, or remove it.",
                    )
                start = reader.line_num + 1
                if any(cells):
                    yield reader.line_num, cells
        except csv.Error as error:
            if strict:
                raise DataError(f"{self.path}, line {reader.line_num}: {error}.", "Repair the file there.") from None

    def _widths(self) -> Counter[int]:
        return Counter(len(cells) for _, cells in itertools.islice(self.rows(strict=False), 50))

    def _swallows_rows(self, cells: list[str]) -> bool:
        """A note may well run over several lines, but those do not look like the table's rows."""
        widths = Counter(line.count(self.delimiter) for line in self.text[:100_000].split("\n") if line.strip())
        later = [line for cell in cells for line in cell.split("\n")[1:] if self.delimiter in line]
        return bool(later) and (
            2 * sum(line.count(self.delimiter) == widths.most_common(1)[0][0] for line in later) > len(later)
            or any(line.partition(self.delimiter)[0].lower().endswith(IMAGE_SUFFIXES) for line in later)
        )


def to_csv(rows: Iterable[Sequence[object]]) -> str:
    output = io.StringIO()
    csv.writer(output).writerows([_inert(cell) for cell in row] for row in rows)
    return output.getvalue()


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    looks_like_formula = isinstance(cell, str) and _FORMULA.match(cell) and not is_number(cell)
    return f"'{cell}" if looks_like_formula else cell


def unescaped(cell: str) -> str:
    """The text that `to_csv` was given."""
    return cell.removeprefix("'") if _FORMULA.match(cell) else cell
