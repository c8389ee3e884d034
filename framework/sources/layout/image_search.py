"""Finding the folder that a label file's image names start from."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from framework.core.errors import DataError, join_truncated
from framework.core.shell import override
from framework.io.paths import expanded, name_under, subfolders
from framework.sources.layout.finder import Finder
from framework.sources.layout.roles import is_answer
from framework.sources.layout.split_words import split_named

_DEPTH, _TRIED = 3, 50


def search_area(root: Path) -> Path:
    """A folder of labels has its images beside it."""
    return root.parent if root.name.lower().startswith(("annot", "label", "meta")) else root


def finder_for(label_file: Path, root: Path, names: Sequence[str], chosen: str, masks: bool = False) -> Finder:
    """`chosen` is the user's `data.images`. Otherwise it is the nearby folder under which most names exist."""
    if chosen != "auto":
        return Finder([root / expanded(chosen)])
    names = names[:: len(names) // _TRIED + 1]
    split = split_named(name_under(root, label_file))
    for top in dict.fromkeys([label_file.parent, root, search_area(root) if label_file.parent == root else root]):
        found = {folder: _found(folder, names) for folder in _folders(top, _DEPTH)}
        # Where two folders hold the same names, the label file's own wins, and then the one named for its split.
        ranks = {
            folder: (
                len(files),
                is_answer(folder.name) == masks or folder == label_file.parent,
                folder == label_file.parent,
                split is not None and split_named(name_under(root, folder)) == split,
            )
            for folder, files in found.items()
            if files
        }
        best = {found[folder]: folder for folder in reversed(ranks) if ranks[folder] == max(ranks.values())}
        if len(best) > 1:
            options = sorted(name_under(root, folder) for folder in best.values())
            raise DataError(
                f"the images of {label_file.name} could be those in {join_truncated(options)}.",
                f"Choose, as in {override('data.images', options[0])}",
            )
        if best:
            return Finder([*best.values(), *_complements(found, next(iter(best)))])
    return Finder([label_file.parent])


def _complements(found: dict[Path, tuple[Path, ...]], best: tuple[Path, ...]) -> list[Path]:
    """One table may name images that lie in several folders, each of them once."""
    others = {folder: files for folder, files in found.items() if files and set(files).isdisjoint(best)}
    names = [file.name for files in (best, *others.values()) for file in set(files)]
    return list(others) if len(names) == len(set(names)) else []


def _found(folder: Path, names: Sequence[str]) -> tuple[Path, ...]:
    finder = Finder([folder])
    return tuple(path for name in names if (path := finder.find(name, any_suffix=True)).is_file())


def _folders(top: Path, depth: int) -> Iterator[Path]:
    yield top
    inner = subfolders(top) if depth else []
    if len(inner) > 100:  # so many are classes or videos, which the names include
        return
    for folder in inner:
        yield from _folders(folder, depth - 1)
