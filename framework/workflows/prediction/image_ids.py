"""The id under which each prediction goes into COCO's results."""

import contextlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from framework.core.console import silenced
from framework.core.errors import DataError
from framework.sources import Coco, Source
from framework.tasks.predictions import Entry


def image_ids(entries: Sequence[Entry], data: Source) -> list[int | str]:
    """The annotation file's own, or else the file's stem. Where files would share one, each gets its path."""
    stated: dict[Path, int | str] = {}
    if isinstance(data, Coco):
        with contextlib.suppress(DataError), silenced():  # predicting needs no training data
            stated = data.image_ids()
    places = [entry["image"] + (f"#{entry['frame']}" if "frame" in entry else "") for entry in entries]
    paths = {place: Path(place).resolve() for place in places}
    ids = {
        place: stated.get(path, int(path.stem) if path.stem.isdecimal() else path.stem) for place, path in paths.items()
    }
    uses = Counter(ids.values())
    claims = Counter(stated[path] for path in paths.values() if path in stated)

    def is_own(place: str) -> bool:
        return uses[ids[place]] == 1 or (paths[place] in stated and claims[ids[place]] == 1)

    return [ids[place] if is_own(place) else place for place in places]
