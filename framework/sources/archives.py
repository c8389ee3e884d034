"""Zip files, unpacked once into the cache so that their files read like any others."""

import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath

from framework.core.console import say
from framework.core.errors import DataError, first_line
from framework.io.cache import cache_root, cached_folder, digest, file_stamp
from framework.io.paths import IMAGE_SUFFIXES, children, fold, walk
from framework.sources.layout.file_kinds import is_image


def unpacked(root: Path) -> Path:
    """Where the images of a zip, or of a folder with only zips, can be read. Any other root is left as it is."""
    archives = [path for path in ([root] if root.is_file() else children(root)) if fold(path.suffix) == ".zip"]
    if not archives or next(walk(root, IMAGE_SUFFIXES), None):
        return root

    def unpack(folder: Path) -> None:
        for path in archives:
            say(f"data: unpacking {path.name} into the cache, once.")
            _extract(path, folder, ("",), own_folder=root.is_dir())  # label files too, to be accounted for

    stamps = list(map(file_stamp, archives))
    return cached_folder("unpacked", digest(root, stamps, "whole"), unpack)


def unpacked_arrays(path: Path) -> Path:
    """The `.npy` files in an `.npz`, which can then be memory-mapped."""
    key = digest(*file_stamp(path))
    return cached_folder("unpacked", key, lambda folder: _extract(path, folder, (".npy",), own_folder=False))


def _extract(path: Path, folder: Path, suffixes: tuple[str, ...], own_folder: bool) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            members = [
                member
                for member in archive.infolist()
                if member.filename.lower().endswith(suffixes) and "__MACOSX" not in member.filename
            ]
            needed = sum(member.file_size for member in members)
            if needed > shutil.disk_usage(folder).free:
                raise DataError(
                    f"there is no room in {cache_root()} for the {needed / 1e9:.1f} GB in {path}.",
                    "Set INTERLOCK_CACHE to a folder with more room, or unpack it yourself and set data.root.",
                )
            tops = {PurePosixPath(member.filename).parts[0] for member in members if is_image(member.filename)}
            archive.extractall(folder / path.stem if own_folder and tops != {path.stem} else folder, members)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise DataError(f"cannot unpack {path}: {first_line(error)}.", "Copy or download it again.") from None
