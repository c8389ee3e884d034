"""The stages from source to model, with the range contract between each and the next. No TensorFlow is needed."""

import dataclasses
from collections.abc import Sequence

from framework.core.capabilities import Capability, has_capability
from framework.core.errors import ConfigError
from framework.core.ranges import Range, as_override, is_bounded, show
from framework.core.schema import Size
from framework.pipeline.framing import Framing
from framework.transforms import CropNearBox, PixelTransform, Rescale, Transform, Zoom

READ, TARGETS = "read", "task.targets"


@dataclasses.dataclass(frozen=True)
class Stage:
    name: str
    transform: Transform
    range: Range  # of its output
    size: Size | None

    @property
    def path(self) -> str:
        return config_path(self.name)

    @property
    def is_guarded(self) -> bool:
        """Whether its output is checked on every example."""
        return not has_capability(self.transform, Capability.VALID_OUTPUT)

    @property
    def is_colour_map(self) -> bool:
        return not self.is_guarded and has_capability(self.transform, Capability.COLOUR_MAP)


def config_path(stage: str) -> str:
    return stage if stage in (READ, TARGETS) or stage.startswith("input.") else f"augment.{stage}"


def check_ranges(origin: str, arriving: Range, augment: dict[str, Transform], model: Range | None) -> Range:
    """Refuse a stage that expects other pixels than it gets. Returns the range at the end."""
    for name, transform in augment.items():
        if isinstance(transform, PixelTransform) and transform.input_range not in (arriving, "auto"):
            fix = f"Set augment.{name}.input_range={as_override(arriving)}, or put a Rescale stage before it."
            raise ConfigError(
                f"augment.{name} expects pixels in {show(transform.input_range)}, "
                f"but {origin} yields {show(arriving)}.",
                fix if is_bounded(arriving) else f"Move it: set augment.{name}.before={origin.partition('.')[2]}",
            )
        if transform.range_after(arriving) != arriving:
            origin, arriving = f"augment.{name}", transform.range_after(arriving)
    if model and is_bounded(model) and not is_bounded(arriving):
        raise ConfigError(
            f"the model expects pixels in {show(model)}, but {origin} yields unbounded values.",
            f"Remove it with '~{origin}', or set model.input_range=[-inf,inf] if the model can take them.",
        )
    return arriving


def training_chain(
    start: tuple[Range, Size | None],
    augment: dict[str, Transform],
    framing: Framing,
    model: Range,
    class_weights: tuple[float, ...] = (),
) -> list[Stage]:
    """Crop first and resize after the last geometric stage, so that pixel stages work on no more than they must."""
    named = list(augment.items())
    if framing.fit == "crop" and not any(isinstance(transform, CropNearBox) for transform in augment.values()):
        named.insert(0, ("input.crop", framing.cropper(class_weights)))
    if framing.ignore_cut is True:
        named = [
            (name, dataclasses.replace(stage, ignore_cut=True) if isinstance(stage, CropNearBox | Zoom) else stage)
            for name, stage in named
        ]
    cut = max((place + 1 for place, (_, transform) in enumerate(named) if transform.geometric), default=0)
    shaped = _link(start, named[:cut])
    if (shaped[-1].size if shaped else start[1]) != framing.size:
        named.insert(cut, ("input.resize", framing.resizer()))
    return _finish(start, named, model)


def evaluation_chain(start: Range, augment: dict[str, Transform], whole_frame: Transform, model: Range) -> list[Stage]:
    needed = [(name, transform) for name, transform in augment.items() if transform.in_evaluation]
    return _finish((start, None), [("input.resize", whole_frame), *needed], model)


def _finish(start: tuple[Range, Size | None], named: list[tuple[str, Transform]], model: Range) -> list[Stage]:
    """The last conversion is derived from what the model declares, so nothing is ever scaled twice."""
    stages = _link(start, named)
    arriving = stages[-1].range if stages else start[0]
    if is_bounded(model):
        return _link(start, [*named, ("input.range", Rescale(input_range=arriving, output_range=model))])
    return stages


def _link(start: tuple[Range, Size | None], named: Sequence[tuple[str, Transform]]) -> list[Stage]:
    (bounds, size), stages = start, []
    for name, transform in named:
        if transform.probability == 0 or (isinstance(transform, Rescale) and transform.output_range == bounds):
            continue
        after = transform.size_after(size)
        bounds, size = transform.range_after(bounds), after if transform.probability == 1 or after == size else None
        stages.append(Stage(name, transform, bounds, size))
    return stages
