"""The pictures that an export is calibrated, checked and scored on, as uint8 RGB: one for each input."""

import contextlib
import math
from collections.abc import Iterator

import numpy as np

from framework.core.console import silenced, warn
from framework.core.errors import ConfigError, DataError, RecordError, first_line
from framework.core.lazy import tf
from framework.core.ranges import span
from framework.core.schema import Size
from framework.engine.predict.inference import Inference
from framework.index.dataset import DatasetIndex
from framework.io import images
from framework.plan.levels import Levels
from framework.runs.run import Run
from framework.workflows.scoring import index_for_trained

Pictures = list[np.ndarray]
_STRIP = 70  # pixels of the model's input, across a strip that is long enough for tiles


def training_samples(run: Run, inference: Inference, wanted: int, needs_data: bool) -> tuple[list[Pictures], str]:
    """At the export's scale, and what they are."""
    try:
        samples, origin = _records(run, inference, wanted), "training images"
    except (ConfigError, DataError) as error:
        if needs_data:
            raise DataError(
                f"int8 is calibrated on the training data, but {first_line(error)}",
                "Leave out --int8." if is_published(run) else "Add data.root=PATH if it has moved.",
            ) from None
        warn(f"the export is checked on noise, since {first_line(error)}")
        noise = np.random.RandomState(0).rand(*inference.frame, max(spec.channels for spec in inference.inputs))
        samples, origin = [[_as_bytes(noise[..., : spec.channels]) for spec in inference.inputs]], "images of noise"
    return [resized(pictures, scaled_size(inference, pictures[0].shape)) for pictures in samples], origin


def scaled_size(inference: Inference, size: tuple[int, ...]) -> Size:
    """Of a training frame whose objects are as large as the export expects."""
    scale = inference.scale if inference.depends_on_scale else None
    factor = 1 if scale is None or scale == "fit" else scale
    return max(round(size[0] * factor), 1), max(round(size[1] * factor), 1)


def resized(pictures: Pictures, size: Size) -> Pictures:
    if pictures[0].shape[:2] == size:
        return pictures
    return [np.rint(tf.image.resize(picture, size).numpy()).astype(np.uint8) for picture in pictures]


def at_awkward_sizes(inference: Inference, pictures: Pictures) -> Iterator[Pictures]:
    """Odd ones, which need padding, and long ones, which go in tiles. They are cut from the picture, or mirror it."""
    height, width = pictures[0].shape[:2]
    sizes = [(height * 7 // 8 | 1, width * 15 // 16 | 1), (height * 9 // 8 | 1, width * 5 // 8 | 1)]
    if inference.tiling and inference.scale != "fit":
        across, down = inference.plan.input.scales(np.array([[2**16] * 2]))[0] * inference.enlargement
        long = inference.tiling.longest + _STRIP
        sizes.append((math.ceil(_STRIP / down), math.ceil(long / across) | 1))
        sizes.append((math.ceil(long / down) | 1, math.ceil(_STRIP / across)))
    for rows, columns in sizes:
        more = (0, max(rows - height, 0)), (0, max(columns - width, 0)), (0, 0)
        yield [np.pad(picture[:rows, :columns], more, "symmetric") for picture in pictures]


def is_published(run: Run) -> bool:
    return "data_fingerprint" not in run.manifest


def pictures_of(index: DatasetIndex, record: int, inputs: list[Levels]) -> Pictures:
    ranges = zip(index.read(record), (levels.byte_range for levels in inputs), strict=False)
    return [_as_bytes((np.nan_to_num(array) - bounds[0]) / span(bounds)) for array, bounds in ranges]


def _records(run: Run, inference: Inference, wanted: int) -> list[Pictures]:
    if is_published(run):
        raise DataError("a published model comes without its training data.")
    with silenced():
        index = index_for_trained(run, inference.plan, inference.notes)
    records = np.random.RandomState(0).permutation(
        np.flatnonzero(index.in_split("train") & index.readable & index.kept)
    )
    samples: list[Pictures] = []
    for record in records.tolist():
        with contextlib.suppress(RecordError, OSError):  # the run left it out too
            samples.append(pictures_of(index, record, inference.levels))
        if len(samples) == wanted:
            break
    if not samples:
        raise DataError("no training record can be read.")
    return samples


def _as_bytes(fractions: np.ndarray) -> np.ndarray:
    pixels = np.rint(fractions.clip(0, 1) * 255).astype(np.uint8)
    return images.conform(pixels, 3, "uint8") if pixels.shape[-1] == 1 else pixels
