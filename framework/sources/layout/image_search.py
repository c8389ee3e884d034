"""Finding the folder that a label file's image names start from."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from framework.io.paths import expanded, name_under, subfolders
from framework.sources.layout.files_by_stem import FilesByStem
from framework.sources.layout.guesses import choose
from framework.sources.layout.split_words import split_named
from framework.sources.layout.vocabulary import is_label_name

_DEPTH, _TRIED = 3, 50


def search_area(root: Path) -> Path:
    """A folder of labels has its images beside it."""
    return root.parent if root.name.lower().startswith(("annot", "label", "meta")) else root


def finder_for(
    label_file: Path, root: Path, names: Sequence[str], chosen: str | None, masks: bool = False
) -> FilesByStem:
    """`chosen` is `data.images`, or None without such a setting. `auto` is the nearby folder with most of the names."""
    if chosen not in ("auto", None):
        return FilesByStem([root / expanded(chosen)])
    names = names[:: len(names) // _TRIED + 1]
    split = split_named(name_under(root, label_file))
    for top in dict.fromkeys([label_file.parent, root, search_area(root) if label_file.parent == root else root]):
        found = {folder: _found(folder, names) for folder in _folders(top, _DEPTH)}
        # Where two folders hold the same names, the label file's own wins, and then the one named for its split.
        ranks = {
            folder: (
                len(files),
                is_label_name(folder.name) == masks or folder == label_file.parent,
                folder == label_file.parent,
                split is not None and split_named(name_under(root, folder)) == split,
            )
            for folder, files in found.items()
            if files
        }
        best = {found[folder]: folder for folder in reversed(ranks) if ranks[folder] == max(ranks.values())}
        if len(best) > 1 or (chosen and best and label_file.parent not in best.values()):
            options = sorted(name_under(root, folder) for folder in best.values())
            choose("data.images", options, f"where the images of {label_file.name} are", "most named images are there")
        if best:
            return FilesByStem([*best.values(), *_complements(found, next(iter(best)))])
    return FilesByStem([label_file.parent])


def _complements(found: dict[Path, tuple[Path, ...]], best: tuple[Path, ...]) -> list[Path]:
    """One table may name images that lie in several folders, each of them once."""
    others = {folder: files for folder, files in found.items() if files and set(files).isdisjoint(best)}
    names = [file.name for files in (best, *others.values()) for file in set(files)]
    return list(others) if len(names) == len(set(names)) else []


def _found(folder: Path, names: Sequence[str]) -> tuple[Path, ...]:
    finder = FilesByStem([folder])
    return tuple(path for name in names if (path := finder.find(name, any_suffix=True)).is_file())


def _folders(top: Path, depth: int) -> Iterator[Path]:
    yield top
    inner = subfolders(top) if depth else []
    if len(inner) > 100:  # so many are classes or videos, which the names include
        return
    for folder in inner:
        yield from _folders(folder, depth - 1)
