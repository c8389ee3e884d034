"""Groups that file names tell of: the frames of a clip, the tiles of a scene, and an image's augmented copies."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

_GAP = r"[ _.-]"
_SUBJECTS = "clip|video|vid|seq|sequence|scene|patient|subject|case|study|lesion|slide|session|drive"
_CHANGES = (
    "aug|augmented|copy|hflip|vflip|flip|flipped|mirror|mirrored|rot|rotate|rotated|blur|blurred|noise|noisy"
    "|bright|brightness|contrast|crop|cropped|zoom|zoomed|shift|shifted|shear|jitter"
)
_ROBOFLOW = re.compile(r"(.+?)(?:_(?:jpe?g|png|bmp|webp|tiff?))?\.rf\.\w+")
_AUGMENTOR = re.compile(r".*_original_(.+)\.\w+_[0-9a-f-]{36}")
_CHANGED = re.compile(rf"(.+?)(?:{_GAP}+(?:{_CHANGES})(?:{_GAP}?\(?-?\d+(?:\.\d+)?\)?)*)+")
_CHANGED_FIRST = re.compile(rf"(?:(?:{_CHANGES})(?: of|{_GAP}?\d+)?{_GAP}+)+(.+)")
_PART = re.compile(rf"(.*?[^\W_]){_GAP}*frame{_GAP}?\d|(.*?\d){_GAP}*(?:tile|patch|slice){_GAP}?\d")
_VIDEO = re.compile(r"(.+[._](?:mp4|avi|mov|mkv|webm))[_-]\d")
_SUBJECT = re.compile(rf"(?:^|/)((?:[^/]*[^a-z/])?(?:{_SUBJECTS}){_GAP}?\d+)(?=[^a-z0-9]|$)")
_HINTS = f".rf.|_original_|frame|tile|patch|slice|mp4|avi|mov|mkv|webm|{_SUBJECTS}|{_CHANGES}".split("|")
_SUFFIX = re.compile(r"\.\w{2,5}$")


class _Member(NamedTuple):
    record: int
    folder: str  # that holds the group
    rest: str  # what tells it from the group's other members


def name_groups(names: Iterable[str], labels: np.ndarray) -> np.ndarray:
    """For each record, the first of its group. `labels` has its class, or -1."""
    paths = [_SUFFIX.sub("", name.lower()) for name in names]
    all_paths = "\n".join(paths)
    hints = [hint for hint in _HINTS if hint in all_paths]
    clips, origins = defaultdict[str, list[_Member]](list), defaultdict[str, list[_Member]](list)
    for record, path in enumerate(paths if hints else ()):
        if not any(hint in path for hint in hints):
            continue
        folder, _, stem = path.rpartition("/")
        if (origin := _origin_of(stem)) != stem:
            origins[origin].append(_Member(record, folder, stem))
        if subject := _SUBJECT.search(path):
            clips[subject[1]].append(_Member(record, path[: subject.start()], path[subject.end() :]))
        elif part := _VIDEO.match(origin) or _PART.match(origin):
            clips[part[part.lastindex or 0]].append(_Member(record, folder, stem))
    for record, path in enumerate(paths if origins else ()):
        folder, _, stem = path.rpartition("/")
        if stem in origins:
            origins[stem].append(_Member(record, folder, stem))

    groups = np.arange(len(paths), dtype=np.int32)
    families = [group for origin, members in origins.items() for group in _families(origin, members)]
    scenes = [group for members in clips.values() for group in _told_apart(members)]
    for records in [*families, *(scenes if _are_groups(scenes, labels) else ())]:
        groups[records] = groups[records].min()
    return groups


def _origin_of(stem: str) -> str:
    for pattern in (_ROBOFLOW, _AUGMENTOR, _CHANGED, _CHANGED_FIRST):
        if match := pattern.fullmatch(stem):
            stem = match[1]
    return stem


def _families(origin: str, members: list[_Member]) -> list[list[int]]:
    """`cell_crop_1` and `cell_crop_2` are numbered pictures, unless there is a `cell`."""
    if any(".rf." in member.rest for member in members):  # Roboflow keeps a photo's copies in one folder
        return _by_folder(members)
    names_one_image = any(map(str.isdigit, origin)) or any(member.rest == origin for member in members)
    return _told_apart(members) if names_one_image else []


def _told_apart(members: list[_Member]) -> list[list[int]]:
    """Where one name stands in two folders, each folder counts its own clips from the start."""
    if len({member.rest for member in members}) < len({(member.folder, member.rest) for member in members}):
        return _by_folder(members)
    return [[member.record for member in members]]


def _by_folder(members: list[_Member]) -> list[list[int]]:
    folders = defaultdict[str, list[int]](list)
    for member in members:
        folders[member.folder].append(member.record)
    return list(folders.values())


def _are_groups(scenes: list[list[int]], labels: np.ndarray) -> bool:
    """A word that all names share says nothing. Nor does `subject01` where each subject is a class."""
    if len(scenes) < 2:
        return False
    counts = np.bincount(labels[labels >= 0])
    shown = [labels[records][labels[records] >= 0] for records in scenes]
    shown = [found for found in shown if len(found)]
    return not (shown and all((found == found[0]).all() and len(found) == counts[found[0]] for found in shown))
