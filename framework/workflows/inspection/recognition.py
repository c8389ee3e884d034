"""Which source reads a path."""

import itertools
from collections.abc import Iterator
from pathlib import Path

from framework import sources
from framework.core.errors import InterlockError
from framework.core.paths import IMAGE_SUFFIXES, children, fold, subfolders, walk
from framework.core.text import read_start
from framework.sources import Source
from framework.sources.image_folder import split_folders
from framework.sources.roles import is_answer
from framework.sources.tfrecords.frames import is_tfrecord
from framework.sources.tfrecords.od import CORNERS

_FILES_LOOKED_AT = 20_000


def recognise(path: Path) -> Iterator[tuple[str, Source]]:
    """Each likely source with its name under `data=`, the likeliest first."""
    files = list(itertools.islice(_breadth_first(path), _FILES_LOOKED_AT))
    others = [file for file in files if not fold(file.name).endswith(IMAGE_SUFFIXES)]

    def holds(suffixes: tuple[str, ...], *words: str) -> bool:
        candidates = [file for file in others if fold(file.name).endswith(suffixes)][:20]
        return any(all(word in read_start(file) for word in words) for file in candidates)

    root = str(path)
    if any(map(is_tfrecord, [file for file in others if file.suffix not in (".txt", ".xml")][:200])):
        yield (
            ("od_tfrecord", sources.OdTfrecord(root=root))
            if _holds_boxes(root)
            else ("tfrecord", sources.Tfrecord(root=root))
        )
    containers = {"hdf5": sources.Hdf5(root=root), "numpy": sources.Numpy(root=root), "coco": sources.Coco(root=root)}
    for name, source in containers.items():
        if any(map(source.is_container, others[:200])):
            yield name, source
    if holds((".yaml",), "boxes", "path"):
        yield "bosch", sources.Bosch(root=root)
    if holds((".xml",), "<annotation"):
        yield "voc", sources.Voc(root=root)
    stems = {file.stem for file in files if fold(file.name).endswith(IMAGE_SUFFIXES)}
    if holds((".yaml", ".yml"), "names") or any(fold(file.suffix) == ".txt" and file.stem in stems for file in others):
        yield "yolo", sources.Yolo(root=root)
    if any(map(sources.Csv().is_container, others)):
        yield "csv", sources.Csv(root=root)
    if path.is_dir() and stems and _holds_pairs(path):
        yield "paired_folders", sources.PairedFolders(root=root)
    zipped = any(fold(file.suffix) == ".zip" for file in others)
    if zipped or (stems and subfolders(path)):
        yield "image_folder", sources.ImageFolder(root=root)


def _breadth_first(path: Path) -> Iterator[Path]:
    """Label files lie near the top, and one folder of images must not use up the whole look."""
    level, found = [path], [[path]] if path.is_file() else []
    for _ in range(5):
        found += [[file for file in children(folder)[:500] if file.is_file()] for folder in level]
        level = [inner for folder in level for inner in subfolders(folder)[:40]][:400]
    return itertools.chain.from_iterable(found)


def _holds_boxes(root: str) -> bool:
    try:
        return any(CORNERS[0] in sample for sample in sources.Tfrecord(root=root).samples())
    except InterlockError:
        return False


def _holds_pairs(path: Path) -> bool:
    folders = subfolders(split_folders(path)[0][1])
    names = [{file.stem for file in itertools.islice(walk(folder, IMAGE_SUFFIXES), 50)} for folder in folders]
    answers = [folder for folder in folders if is_answer(folder.name)]
    return 2 <= len(folders) <= 6 and (len(answers) == 1 and "class" not in fold(answers[0].name)) and all(names)
