"""A plan joined with its data: indexed, scanned, and with nothing left to decide."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from framework.checks import ModelView
from framework.checks.findings import Findings
from framework.checks.labels import class_counts
from framework.checks.scan import scan
from framework.core.console import count, table, warn
from framework.core.errors import ConfigError, DataError, join_truncated
from framework.core.ranges import Range, show
from framework.core.schema import Size, decided
from framework.index.dataset import ALL, DatasetIndex
from framework.index.mixture import index_of
from framework.index.pixels.scan import is_scanned, scan_with_others
from framework.index.splits.history import History
from framework.io.images import MAX_PIXELS
from framework.pipeline.chain import READ, Stage, evaluation_chain, training_chain
from framework.pipeline.frame_cache import FrameCache
from framework.pipeline.reader import common_size, example_sizes
from framework.pipeline.sampler import epoch_members, set_quotas
from framework.plan.auto import frame_side_ahead, settle_model, settle_schedule, total_steps
from framework.plan.chances import settle_chances
from framework.plan.inheritance import earlier_classes, kind_of_weights
from framework.plan.mirroring import direction_findings
from framework.plan.misfits import refuse_crowds, refuse_misfits
from framework.plan.notes import inference_notes
from framework.plan.plan import Plan
from framework.runs.documents import Notes
from framework.runs.run import Run
from framework.transforms.groups import regrouped


@dataclasses.dataclass(frozen=True)
class ResolvedPlan:
    plan: Plan
    index: DatasetIndex  # as the checks left it
    view: ModelView
    findings: Findings
    members: np.ndarray  # one epoch's records

    @classmethod
    def of(
        cls, plan: Plan, index: DatasetIndex | None = None, replicas: Callable[[], int] = lambda: 1
    ) -> "ResolvedPlan":
        """Counting the `replicas` starts TensorFlow, so it is left until the data has passed."""
        index = index or index_for(plan)
        refuse_misfits(plan.ungrouped(), index)
        fit = functools.lru_cache(1)(functools.partial(_fitted, plan))
        findings, fitted_to = scan(index, plan.validate, plan.task.fields(index), lambda checked: fit(checked)[1])
        findings.all.extend(direction_findings(plan.ungrouped(), index))
        index, (plan, view) = findings.index, fit(fitted_to)
        members = epoch_members(index, plan.train.balance) if "train" in index.split_names else index.indices(ALL)
        shares = replicas() if plan.train.batch_size == "auto" and len(members) and not findings.errors() else 1
        plan = settle_schedule(dataclasses.replace(plan, validate=findings.checks), max(len(members), 1), shares)
        if plan.eval.metric == "auto":
            plan = dataclasses.replace(plan, eval=dataclasses.replace(plan.eval, metric=plan.task.metric))
        return cls(plan, index, view, findings, members)

    @property
    def steps(self) -> int:
        return total_steps(self.plan, len(self.members))

    @property
    def size(self) -> Size:
        return decided(self.plan.input.size)

    @property
    def batch_size(self) -> int:
        return decided(self.plan.train.batch_size)

    @property
    def model_range(self) -> Range:
        return decided(self.plan.model.input_range)

    @property
    def max_skipped(self) -> int:
        return decided(self.plan.guard.max_skipped)

    @property
    def steps_between_evaluations(self) -> int:
        """Without a validation split, the weights are taken once, at the end."""
        return decided(self.plan.eval.every) if len(self.index.scorable("val")) else self.steps

    @functools.cached_property
    def shown_sizes(self) -> np.ndarray:
        """Each record's height and width as evaluation shows it to the model, before padding."""
        return np.asarray(np.rint(example_sizes(self.index) * self.view.scales[:, ::-1]).astype(np.int64))

    @functools.cached_property
    def training_stages(self) -> list[Stage]:
        plan, counts = self.plan, np.maximum(class_counts(self.index, "train"), 1)
        weights = tuple((counts**-0.5).tolist()) if len(self.index.boxes) else ()  # rare classes draw crops
        start = self.index.range, common_size(self.index, decided(plan.input.frame_side))
        return training_chain(start, plan.augment, plan.input, self.model_range, weights)

    def inference_notes(self) -> Notes:
        return inference_notes(self.plan, self.index, self.members)

    def refuse_if_unusable(self, training: bool = False) -> None:
        """Data without a train split can still be checked and previewed."""
        index = self.index
        if not len(self.members) or (training and "train" not in index.split_names):
            held = ", ".join(f"{split} {counts['records']:,}" for split, counts in self.findings.split_counts().items())
            problem = f"there is no record to train on. Before any was dropped, the splits held: {held}."
            advice = "To train on one file or folder, whatever it is called, point data.root at it."
            raise DataError(problem, advice, document=self.findings.document())
        self._refuse_huge_frames()
        if training:
            refuse_crowds(self.plan, index)
        if idle := index.weights.keys() - {quota.name for quota in set_quotas(index, self.members)}:
            raise DataError(
                f"data.weights gives a share to {join_truncated(sorted(idle))}, which has no record to train on.",
                "Remove data.weights, or that set.",
            )
        if self.plan.task.needs_classes and not index.classes.names:
            raise DataError(
                "the data holds no label of any class.", "`interlock inspect` on it shows its keys and values."
            )

    def _refuse_huge_frames(self) -> None:
        pixels = self.shown_sizes.prod(1) * (self.index.kept & self.index.readable & self.index.in_split("val"))
        if self.plan.input.scale != 1 and pixels.max() > MAX_PIXELS:
            height, width = self.shown_sizes[pixels.argmax()]
            raise ConfigError(
                f"input.scale={self.plan.input.scale} would have {self.index.names[int(pixels.argmax())]} evaluated "
                f"at {width}x{height}, over the limit of {MAX_PIXELS:,} pixels.",
                "Lower input.scale, or cut the image into parts.",
            )

    def stage_rows(self) -> list[tuple[str, str, str, str]]:
        """The name, shape, dtype and range after each stage."""
        index, plan = self.index, self.plan
        inputs = [field for field in index.fields if field.role == "input"]
        channels, dtype = "+".join(str(field.channels) for field in inputs), inputs[0].dtype

        def shape(size: Size | None) -> str:
            return f"{size[0]} x {size[1]} x {channels}" if size else f"any x any x {channels}"

        side = decided(plan.input.frame_side)
        rows = [
            (
                f"{READ} {plan.data_name}, shrunk" if side else f"{READ} {plan.data_name}",
                shape(common_size(index, side)),
                dtype,
                show(index.range),
            )
        ]
        for stage in self.training_stages:
            dtype = dtype if stage.transform.keeps_dtype else "float32"
            chance = f" (p={stage.chance:.3g})" if stage.chance < 1 else ""
            rows.append((stage.path + chance, shape(stage.size), dtype, show(stage.range)))
        rows.append((f"model {type(plan.model).__name__}", shape(self.size), "float32", show(self.model_range)))
        return rows

    def describe(self) -> str:
        index = self.index
        splits = ", ".join(f"{split} {len(index.indices(split)):,}" for split in index.split_names)
        classes = (
            f"; {count(len(index.classes.names), self.plan.task.noun)}: {join_truncated(index.classes.names, 8)}"
            if index.classes.names
            else ""
        )
        lines = [f"data: {index.contents.task}; {splits}{classes}", *self._set_lines(), *_conversions(index)]
        stages = table(("stage", "shape", "dtype", "range"), self.stage_rows())
        return "\n".join([*lines, *self._input_lines(), stages])

    def describe_schedule(self) -> str:
        epochs = self.steps * self.batch_size / max(len(self.members), 1)
        passes = count(round(epochs), "epoch") if epochs >= 1 else "under an epoch"
        return f"{count(self.steps, 'step')} of {count(self.batch_size, 'image')} ({passes})"

    def _input_lines(self) -> list[str]:
        framing, size = self.plan.input, "input.size=[{},{}]".format(*self.size)
        seen = {
            "resize": f"whole images, resized to {size}",
            "letterbox": f"whole images, fitted into {size} and padded",
            "crop": f"crops of {size} at input.scale={framing.scale:g}, and is scored on whole images",
        }
        return [f"input: the model trains on {seen[framing.fit]},", f"  since {framing.reason}."]

    def _set_lines(self) -> Iterator[str]:
        index, quotas = self.index, {quota.name: quota.drawn for quota in set_quotas(self.index, self.members)}
        for name, part in index.sets.items():
            span = index.set_records[name]
            counts = {
                split: (index.in_split(split) & index.kept)[span.start : span.stop].sum() for split in index.split_names
            }
            splits = ", ".join(f"{split} {records:,}" for split, records in counts.items() if records)
            share = quotas.get(name, 0) / max(len(self.members), 1)
            scaled = f"; scaled from {show(part.range)}" if part.range != index.range else ""
            yield f"  {name}: {splits or 'no record'}; {share:.0%} of training{scaled}"


def index_for(plan: Plan, training: bool = False, history: History | None = None) -> DatasetIndex:
    """Two repairs decide how pixels are read, so the index is told of them before any check runs.

    A stored run gives its `history`. A new one has that of the run whose weights it starts from.
    """
    plan.require_variables("data", "metrics")
    actions = {code: check.chosen_action for code, check in plan.validate.items()}
    source = plan.data
    if source.group_copies == "auto":
        source = dataclasses.replace(source, group_copies="near" if plan.validate else "exact")
    return index_of(
        source,
        upright=actions.get("exif_rotated", "fix") == "fix",
        denoise=actions.get("mask_noisy") in ("fix", "error"),
        earlier_classes=earlier_classes(plan.model) if source.classes == "auto" else (),
        remote_gb=plan.cache.remote_gb,
        shapes=plan.task.shapes,
        history=history or _history_of_weights(plan.model.weights),
        before_scan=lambda index: _scan_for_training(plan, index) if training else None,
    )


def _history_of_weights(weights: str | None) -> History:
    if kind_of_weights(weights) != "run":
        return History()
    path = Path(str(weights))
    run = Run.holding(path)
    if not run.exists and path.is_file():
        warn(f"{path} lies outside its run, so what it trained on is unknown and may be scored. Give the run's folder.")
    return History(run.seen()) if run.exists else History()


def _scan_for_training(plan: Plan, index: DatasetIndex) -> None:
    """The scan is about to decode every file. Keeping the frames costs a tenth of decoding them again."""
    if not plan.validate or index.contents.task not in plan.task.kinds or is_scanned(index.read):
        return
    if (place := plan.runtime.rank_and_size())[1] > 1:  # one would fill the frame cache while the others waited
        scan_with_others(index.read, *place)
        return
    cache, batch_size = FrameCache(index, plan.cache, frame_side_ahead(plan.ungrouped(), index)), plan.train.batch_size
    examples = plan.train.steps * (16 if batch_size == "auto" else batch_size) if plan.train.steps else math.inf
    if 0 < len(cache.records) <= 2 * examples:
        with contextlib.suppress(DataError, OSError):  # the run will try again, and say why it goes without
            cache.folder(with_scan=True)


def _fitted(plan: Plan, index: DatasetIndex) -> tuple[Plan, ModelView]:
    settled = settle_chances(settle_model(plan.ungrouped(), index), index)
    plan = dataclasses.replace(settled, augment=regrouped(plan.augment, settled.augment))
    scales, takes_crops = plan.input.scales(example_sizes(index)), plan.input.fit == "crop"
    return plan, ModelView(scales, *plan.task.anchor_view(), plan.task.fields(index), takes_crops)


def evaluation_stages(plan: Plan) -> list[Stage]:
    whole_frame = plan.input.whole_frame(plan.model.stride)
    return evaluation_chain(decided(plan.data.range), plan.augment, whole_frame, decided(plan.model.input_range))


def _conversions(index: DatasetIndex) -> Iterator[str]:
    notes, inputs = index.catalog.notes, index.slots("input")
    for slot in inputs:
        field = index.fields[slot]
        mode, form = {1: ("L", "grey"), 2: ("LA", "2 bands"), 3: ("RGB", "RGB"), 4: ("RGBA", "4 bands")}.get(
            field.channels, ("", f"{field.channels} bands")
        )
        others = {name: n for name, n in notes["modes"][slot].items() if name not in ("", "F", mode) and name[0] != "I"}
        others |= {dtype: number for dtype, number in notes["dtypes"][slot].items() if dtype != field.dtype}
        if wider := int((index.catalog.shapes[:, slot, 2] > max(field.channels, 3)).sum()):
            others["with further bands"] = wider
        if others:
            listed = ", ".join(f"{number:,} {name}" for name, number in others.items())
            converted = f"converted {field.name}" if len(inputs) > 1 else "converted"
            yield f"data: {converted} to {field.dtype} {form} on reading: {listed}"
