"""The split that a name speaks of."""

from pathlib import Path

from framework.io.paths import name_under
from framework.sources.layout.vocabulary import SPLITS, tokens_of, words_of

_RUN_TOGETHER = ("", "set", "data", "dataset", "images", "imgs")  # as in `testset`
_SPLIT_WORDS = {word + noun: split for split, words in SPLITS.items() for word in words for noun in _RUN_TOGETHER}


def split_named(text: str) -> str | None:
    """The split that a file or folder name speaks of, as in `instances_val2017.json`."""
    return next((_SPLIT_WORDS[word] for word in reversed(words_of(text)) if word in _SPLIT_WORDS), None)


def without_split_words(name: str) -> str:
    """`images` for `train_images`. A name without any is left as it is."""
    words = tokens_of(name)
    kept = [word for word in words if not split_named(word)]
    return name if kept == words else "_".join(kept)


def split_of(root: Path, path: Path) -> str:
    """A lone file is training data whatever its name; in a folder, the path says."""
    return "train" if root.is_file() else split_named(name_under(root, path)) or "train"


def split_of_image(root: Path, path: Path) -> str:
    """The folders say, and not a word in the name, as in `test_tube_1.jpg`."""
    return split_of(root, path.parent)
