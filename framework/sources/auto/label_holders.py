"""Whether a file that no reader takes could hold labels."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path

from framework.io.paths import fold
from framework.io.text import read_start
from framework.sources.layout import vocabulary
from framework.sources.layout.file_kinds import LIST, PER_IMAGE, TABLE, UNSUPPORTED, is_image
from framework.sources.layout.files_by_stem import FilesByStem
from framework.sources.layout.split_words import split_named

_SAMPLED = 20  # images that a file names
_MANY_ROWS = 1000  # only a file's start is read, so this many may stand for any number


def images_named_in(text: str, images: FilesByStem) -> list[list[Path]]:
    """For each of the first names in a table or document, the images that it may mean."""
    names = re.findall(r"""[^\s"',;/\\<>=]+""", text)
    names += [name for name in re.findall(r"""[^\n"',;/\\<>=]+""", text) if " " in name and is_image(name)]
    names = [name if is_image(name) else f"{name}.png" for name in names if not _is_short_number(name)]
    return list(filter(None, map(images.named, names)))[:_SAMPLED]


def holds_only_names(text: str) -> bool:
    return all(len(line.split()) < 2 or is_image(line.strip()) for line in text.splitlines())


def mentions_any(text: str, names: Iterable[str]) -> bool:
    tokens = set(vocabulary.tokens_of(fold(text)))
    return any(tokens.issuperset(vocabulary.tokens_of(fold(name))) for name in names)


class FolderLabels:
    """Judges the files that lie beside class folders. `classes` has the class of each folder with images."""

    def __init__(self, images: FilesByStem, classes: Mapping[Path, str], records: int) -> None:
        self._images, self._classes, self._records = images, classes, records
        self._names = set(classes.values())

    def could_be_overruled_by(self, kind: str, path: Path) -> bool:
        """False for a file that repeats the folders' classes, only lists names, or is too small to label the images."""
        if kind in UNSUPPORTED and UNSUPPORTED[kind].holds != "pictures":
            return True
        if kind in PER_IMAGE:
            return False  # each is compared with its own image's folder
        text = read_start(path)
        if kind in (TABLE, LIST, ".txt") and (rows := self._rows(text)):
            return not _repeat_the_classes(rows)
        if named := images_named_in(text, self._images):
            rest = re.sub(r"""[^"'<>\n]+""", lambda cell: "" if is_image(cell[0].strip()) else cell[0], text)
            classes = {self._classes[image.parent] for images in named for image in images if self._is_used(image)}
            return bool(classes) and not mentions_any(rest, classes) and not _is_only_about_splits(rest)
        entries = text.count(",") if kind == ".json" else _even_rows(text)
        if kind in (TABLE, ".txt", ".json", ".yaml") and entries <= len(self._names) + 1 < self._records:
            return False  # at most a list of the classes
        if entries >= min(self._records / 2, _MANY_ROWS):
            return True
        lists_classes = all(mentions_any(text, [name]) for name in self._names)
        return vocabulary.is_label_name(path.stem) and not lists_classes

    def _is_used(self, image: Path) -> bool:
        return image.parent in self._classes

    def _rows(self, text: str) -> list[tuple[str, list[str]]]:
        """For each line that names one image: the class of its folder, and the line's other cells."""
        rows = []
        for line in text.splitlines():
            cells = [cell.strip(" \"'") for cell in re.split(r"[,;\t]|(?<=\.\w{3}) +|(?<=\.\w{4}) +", line)]
            name = next(filter(is_image, cells), cells[0])
            images = self._images.sharing_folders(Path(name.replace("\\", "/")))
            if len(images) == 1 and self._is_used(images[0]):
                rows.append((self._classes[images[0].parent], [cell for cell in cells if cell and cell != name]))
        return rows


def _repeat_the_classes(rows: list[tuple[str, list[str]]]) -> bool:
    """Whether the rows say nothing more, or one column goes one to one with the folders."""
    width = Counter(len(cells) for _, cells in rows).most_common(1)[0][0]
    for column in range(width):
        pairs = {(name, cells[column]) for name, cells in rows if len(cells) == width}
        if len(pairs) == len({name for name, _ in pairs}) == len({cell for _, cell in pairs}):
            return True
    return width == 0


def _is_only_about_splits(text: str) -> bool:
    return all(
        split_named(token) or vocabulary.mentions(token, vocabulary.LIST) for token in vocabulary.tokens_of(text)
    )


def _even_rows(text: str) -> int:
    """The lines with the commonest number of cells. Prose has few."""
    widths = Counter(len(re.split(r"[\s,;]+", line.strip())) for line in text.splitlines() if line.strip())
    return max(widths.values(), default=0)


def _is_short_number(text: str) -> bool:
    return bool(re.fullmatch(r"[-+]?\d{1,4}(\.\d*)?", text))
