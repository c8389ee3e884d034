"""The words by which people name files, folders, columns and keys, and the one way to find them in a name.

Words are listed in the singular. A plural is listed only where it is more than an added `s`.
"""

import re
from collections.abc import Collection, Iterable

Words = frozenset[str]


def _words(text: str) -> Words:
    return frozenset(text.split())


IMAGE = _words("image img")
MASK = _words("label target mask gt groundtruth seg segmentation annotation anno matte")
ROLE = IMAGE | MASK | _words("input before after lr hr")  # at the end of a name, as in `7_mask.png`
PICTURE = _words("target hr clean cleaned denoised output out y")  # a target that is a picture
CLASS = _words("label class classes category categories object tag genre diagnosis species")
# Anything that is learnt. `class` is left out, since `class_1/` holds inputs.
LABEL = MASK | PICTURE | _words("truth annot ann lbl manual trimap segmentationclass classes category digit fine")
# Made from the labels or by a model. As an input, such a picture would give the answer away.
DERIVED = _words(
    "overlay vis viz visual visualization visualisation preview blend merged "
    "pred predict predicted prediction result object instance npy"
)
# The parts of a data set, as against the things that it shows.
PART = IMAGE | _words(
    "label mask annotation gt input output target data dataset set rgb depth raw processed original resized "
    "augmented doc asset figure result batch fold part split sample photo picture frame hr lr"
)
NO_CLASS = IMAGE | _words("unknown unlabeled unlabelled all pred data")
LIST = IMAGE | _words("list set split file id name data all")  # beside a split's word, as in `train_ids.txt`

SPLITS = {
    "train": _words("train training trainval"),
    "val": _words("val valid validation validate eval evaluation dev"),
    "test": _words("test testing"),
}
SPLIT_PREFIX = _words("train training val valid validation test testing")  # `dev_1.jpg` may be of a device

ANGLE = _words("angle rotation theta")
COORDINATE = _words("x y xmin ymin xmax ymax left top right bottom w h roi bbox")
ABOUT_FILE = _words("id byte filesize file channel timestamp")
ABOUT_PHOTO = _words("source url date time author licence license camera occluded truncated")
ROW_NUMBER = _words("unnamed index idx row no nr")
# What could change the meaning of the labels. These are often run together, as in `iscrowd`.
_DETAILS = _words(
    "box xmin ymin xmax ymax keypoint landmark points polygon segment mask "
    "difficult crowd groupof ignore fold split confidence"
)
_INPUT_ORDER = ("before", "pre", "a", "after", "post", "b")


def tokens_of(name: str) -> list[str]:
    """A name cut at separators and capitals: `gt`, `Fine` and `val2017` for `gtFine_val2017`."""
    return [token for token in re.split(r"[\W_]+|(?<=[a-z])(?=[A-Z])", name) if token]


def words_of(name: str) -> list[str]:
    """The tokens' letters, in lower case: `gt`, `fine` and `val`."""
    return re.findall(r"[a-z]+", " ".join(tokens_of(name)).lower())


def is_among(word: str, words: Collection[str]) -> bool:
    return word in words or word.removesuffix("s") in words


def mentions(name: str, words: Collection[str]) -> bool:
    return any(is_among(word, words) for word in words_of(name))


def is_label_name(name: str) -> bool:
    return mentions(name, LABEL)


def is_detail_name(name: str) -> bool:
    """Whether a column, key or array of this name should be reported when it is not read."""
    letters = "".join(words_of(name)).replace("folder", "")
    return any(detail in letters for detail in _DETAILS)


def in_input_order(names: Iterable[str]) -> tuple[str, ...]:
    """Alphabetical, except that `before` comes before `after`."""

    def rank(name: str) -> tuple[int, str]:
        return next((place for place, word in enumerate(_INPUT_ORDER) if mentions(name, [word])), 0), name

    return tuple(sorted(names, key=rank))
