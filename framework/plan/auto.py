"""Every `auto` setting, decided once from the data. The saved config holds the answers."""

import dataclasses
import math

import numpy as np

from framework.core.boxes import ordered
from framework.core.ranges import UNBOUNDED, is_bounded
from framework.core.schema import Size, decided
from framework.index.dataset import ALL, DatasetIndex
from framework.pipeline.chain import check_ranges
from framework.pipeline.framing import Framing
from framework.pipeline.reader import example_sizes
from framework.plan.cpu_step import settled_runtime
from framework.plan.frame_side import frame_side
from framework.plan.inheritance import inherited, inherited_framing
from framework.plan.mirroring import settled_flip
from framework.plan.plan import Plan
from framework.transforms import CropNearBox, Letterbox, PixelTransform

_LEARNABLE_SIDE = 8  # pixels: crop instead of resizing when the median box would end up narrower
_COMFORTABLE_SIDE = 16  # and shrink frames before cropping, as long as it stays this wide
_SHARP_SIDE = 24  # a smaller box is found, but placed loosely
_MOST_FURTHER = 2 / 3  # that whole images shrink for the sake of large objects
_CROWD = 4  # boxes an image


def settle_model(plan: Plan, index: DatasetIndex) -> Plan:
    """Ranges, the input's size, the model with its anchors, and the task, from what the checks have left."""
    augment = {
        name: dataclasses.replace(stage, input_range=index.range)
        if isinstance(stage, PixelTransform) and stage.input_range == "auto"
        else settled_flip(stage, index, plan.task.fields(index))
        for name, stage in plan.augment.items()
    }
    model = inherited(plan.model, plan.input)
    if model.input_range == "auto":
        arriving = check_ranges(plan.data_name, index.range, augment, None)
        model = dataclasses.replace(model, input_range=(-1.0, 1.0) if is_bounded(arriving) else UNBOUNDED)
    shapes, records = training_boxes(index)
    framing, size = _framing(plan, index, shapes, records)
    framing = dataclasses.replace(
        framing, frame_side=frame_side(plan, index, framing), ignore_cut=framing.ignore_cut is True
    )
    task = plan.task.resolve(index)
    problem = task.problem_for(index, size)
    model = model.resolve(problem, int(_training(index).sum()), shapes * framing.scales(index.sizes[records]))
    task = dataclasses.replace(task, problem=problem, model=model)
    settled = dataclasses.replace(
        plan, data=index.settled_source(), augment=augment, input=framing, model=model, task=task
    )
    settled.check()
    return settled


def settle_schedule(plan: Plan, epoch_length: int, replicas: int = 1) -> Plan:
    """What depends on how many records the checks left, and on how many devices share a batch."""
    train = plan.train
    if train.batch_size == "auto":
        batch_size, parts = 32 if epoch_length >= 3000 else 16, train.accumulate * replicas
        train = dataclasses.replace(train, batch_size=math.ceil(batch_size / parts) * parts)
    if train.epochs == "auto":
        affordable = train.gigapixels * 1e9 / (epoch_length * math.prod(decided(plan.input.size)))
        train = dataclasses.replace(train, epochs=min(max(round(affordable), 1), train.max_epochs))
    plan = dataclasses.replace(plan, train=train)
    steps = total_steps(plan, epoch_length)
    every = max(math.ceil(steps / 5), 100) if plan.eval.every == "auto" else plan.eval.every
    budget = max(epoch_length // 100, 5) if plan.guard.max_skipped == "auto" else plan.guard.max_skipped
    return dataclasses.replace(
        plan,
        eval=dataclasses.replace(plan.eval, every=every),
        guard=dataclasses.replace(plan.guard, max_skipped=budget),
        runtime=settled_runtime(plan, steps),
    )


def total_steps(plan: Plan, epoch_length: int) -> int:
    return plan.train.steps or math.ceil(decided(plan.train.epochs) * epoch_length / decided(plan.train.batch_size))


def _training(index: DatasetIndex) -> np.ndarray:
    """Where no training image is present, the labels alone decide."""
    train = index.in_split("train" if "train" in index.split_names else ALL)
    usable = train & index.readable & index.kept
    return usable if usable.any() else train


def training_boxes(index: DatasetIndex) -> tuple[np.ndarray, np.ndarray]:
    """The width and height of each plausible training box, and its record."""
    with np.errstate(invalid="ignore"):
        boxes = ordered(index.boxes).clip(0, np.tile(index.box_extents, 2))
        shapes = boxes[:, 2:] - boxes[:, :2]
    usable = (_training(index) & index.sizes.all(1))[index.box_records] & ~index.objects.crowds
    usable &= index.objects.kept & np.isfinite(index.boxes).all(1) & (shapes > 0.5).all(1)
    return shapes[usable], index.box_records[usable]


def _framing(plan: Plan, index: DatasetIndex, shapes: np.ndarray, records: np.ndarray) -> tuple[Framing, Size]:
    framing = inherited_framing(_as_the_stages_imply(plan), plan.model)
    usual, multiple = plan.task.framing, plan.model.size_multiple
    sizes = example_sizes(index)
    sizes = sizes[_training(index) & sizes.all(1)]
    typical = np.median(sizes, 0) if len(sizes) else np.array([framing.max_side] * 2)
    uniform = bool((sizes == typical).all())
    shrink = min(1.0, framing.max_side / math.sqrt(typical.prod()))
    fitted = _rounded(typical * shrink, usual.multiple or (1 if uniform and shrink == 1 else 8), multiple)
    size = fitted if framing.size == "auto" else framing.size
    reason = _why_given(plan, framing) or _why_fitted(typical, shrink, framing.max_side)
    if usual.enough_side and framing.size == "auto" and len(shapes):
        smallest = np.percentile(np.sqrt((shapes * size[::-1] / index.sizes[records, ::-1]).prod(1)), 3)
        further = max(usual.enough_side / smallest, _MOST_FURTHER)
        if further < 0.9:
            shrink *= further
            size = _rounded(typical * shrink, usual.multiple or 8, multiple)
            reason = "even the smallest objects are large enough at that size, and it leaves time for more steps"

    fit = usual.fit if framing.fit == "auto" else framing.fit
    if fit == "by_objects":
        factors = np.array(size[::-1]) / index.sizes[records, ::-1]
        erased = len(shapes) and np.median((shapes * factors).min(1)) < _LEARNABLE_SIDE and np.median(factors) < 0.9
        is_crowded = uniform and len(shapes) >= _CROWD * len(sizes) > 0
        if is_crowded and not erased and framing.size == framing.scale == "auto":
            size_of_crops = _rounded(np.minimum(typical * shrink, 0.75 * framing.max_side), 32, multiple)
            if closer := _closer_scale(shapes, shrink, min(size_of_crops)):
                reason = "the images are full of objects, and crops show them larger for the same work"
                framing = dataclasses.replace(framing, ignore_cut=framing.ignore_cut is not False, reason=reason)
                return dataclasses.replace(framing, fit="crop", size=size_of_crops, scale=closer), size_of_crops
        aspects = np.log(sizes[:, 0] / sizes[:, 1])
        keeps_aspect = usual.keeps_aspect or (len(sizes) and aspects.std() > 0.15)
        fit = "crop" if erased else "letterbox" if keeps_aspect else "resize"
    if fit != "crop":
        return dataclasses.replace(framing, fit=fit, size=size, scale=1.0, reason=reason), size

    scale = framing.scale
    if scale == "auto":
        scale = min(1.0, round(_COMFORTABLE_SIDE / float(np.median(shapes.min(1))), 3)) if len(shapes) else 1.0
    if framing.size == "auto" and len(shapes):
        # Room for nearly every box, with more of the scene around it when there is data to learn scenes from.
        side = np.percentile(shapes.max(1), 90) * scale * (2 if len(sizes) < 3000 else 6)
        size = _rounded(np.minimum(typical * scale, np.clip(side, 96, max(framing.max_side, 96))), 32, multiple)
        reason = f"the usual object is {np.median(shapes.min(1)):.0f} px across, and such crops hold nearly every one"
        if framing.fit == "auto":
            reason = f"shrinking whole images would erase the objects: {reason}"
    elif framing.size == "auto":
        size = _rounded(np.minimum(typical * scale, framing.max_side), 1, multiple)
        reason = f"crops keep every pixel sharp, and input.max_side={framing.max_side} bounds their sides"
    return dataclasses.replace(framing, fit=fit, size=size, scale=scale, reason=reason), size


def _why_given(plan: Plan, framing: Framing) -> str | None:
    """`framing` is the plan's, with what the stages and the weights imply."""
    if plan.input.size != "auto":
        return "the config sets that size"
    if _as_the_stages_imply(plan).size != "auto":
        return "a stage under `augment` makes that size"
    return None if framing.size == "auto" else "the pretrained weights learnt at that size"


def _why_fitted(typical: np.ndarray, shrink: float, max_side: int) -> str:
    usual = f"the usual image is {typical[0]:.0f} high and {typical[1]:.0f} wide"
    if shrink == 1:
        return usual
    return f"{usual}, and input.max_side={max_side} bounds the area, which is what a step's time follows"


def _closer_scale(shapes: np.ndarray, shrink: float, crop_side: int) -> float | None:
    """Where every crop is full of objects, crops can show them larger for no more work. None if that gains little."""
    smallest, largest = np.percentile(np.sqrt(shapes.prod(1)), 3), np.percentile(shapes.max(1), 97)
    scale = min(1.0, 2 * shrink, _SHARP_SIDE / smallest, 0.7 * crop_side / largest)
    return round(float(scale), 3) if scale > 1.15 * shrink else None


def frame_side_ahead(plan: Plan, index: DatasetIndex) -> int | None:
    """What `settle_model` will decide, unless the checks change much."""
    return frame_side(plan, index, _framing(plan, index, *training_boxes(index))[0])


def _as_the_stages_imply(plan: Plan) -> Framing:
    """A stage of the user's that crops or resizes to a fixed size says what the input is."""
    framing, size = plan.input, None
    for stage in plan.augment.values():
        size = stage.size_after(None) or size
    if size is None:
        return framing
    crop = next((stage for stage in plan.augment.values() if isinstance(stage, CropNearBox)), None)
    boxed = any(isinstance(stage, Letterbox) for stage in plan.augment.values())
    size = size if framing.size == "auto" else framing.size
    return dataclasses.replace(
        framing,
        size=size,
        fit=("crop" if crop else "letterbox" if boxed else "resize") if framing.fit == "auto" else framing.fit,
        scale=size[0] / crop.size[0] if crop and framing.scale == "auto" else framing.scale,
    )


def _rounded(size: np.ndarray, step: int, multiple: int) -> Size:
    """To the nearest `step`, and then up to the model's `multiple`."""
    height, width = (math.ceil(max(round(side / step), 1) * step / multiple) * multiple for side in size.tolist())
    return height, width
