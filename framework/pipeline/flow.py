"""One example's way through the stages. The same code runs in the graph for training and eagerly to lay blame."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.pipeline.chain import READ, Stage
from framework.pipeline.guards import is_sound
from framework.pipeline.keys import key_for
from framework.transforms import MixingTransform, Params
from framework.transforms.colour import ColourTransform, recolour


class Trail(NamedTuple):
    """What happened to an example, carried beside it."""

    records: Tensor  # its own, then those mixed into it
    sound: Tensor
    lost: Tensor  # boxes, per stage


@dataclasses.dataclass(frozen=True)
class Sighting:
    """An example just after a stage, in NumPy."""

    stage: str
    records: list[int]
    example: Example
    params: dict[str, Any]
    applied: bool = True
    partner: bool = False  # it is on its way to be mixed into the example


class StageError(Exception):
    """A stage's code raised. `records` is empty when that happened while the graph was built."""

    def __init__(self, stage: str, records: list[int], cause: Exception) -> None:
        lines = [line.strip() for line in str(getattr(cause, "message", cause)).strip().splitlines() if line.strip()]
        traced = lines and lines[0].startswith(("in user code", "Graph execution error"))
        super().__init__(lines[-1] if traced else f"{type(cause).__name__}: {lines[0] if lines else ''}")
        self.stage, self.records = stage, records


@dataclasses.dataclass(frozen=True)
class Flow:
    read: Callable[[Tensor], Example]
    stages: Sequence[Stage]
    seed: int = 0
    any_record: Callable[[Tensor], Tensor] | None = None
    watch: Callable[[Sighting], None] | None = None  # makes it run unfused, and needs eager mode

    def run(self, record: Tensor, position: Tensor, upto: int | None = None, kin: str = "") -> tuple[Example, Trail]:
        """`kin` names a partner's place in a mix, which gives it draws of its own."""
        with _blaming(READ, [record]):
            example = self.read(record)
        return self.run_from(example, record, position, upto, kin)

    def run_from(
        self, example: Example, record: Tensor, position: Tensor, upto: int | None = None, kin: str = ""
    ) -> tuple[Example, Trail]:
        """For a record that has been read."""
        trail = Trail(tf.stack([record]), is_sound(example), tf.zeros([len(self.stages)], tf.int32))
        self._report(READ, example, trail, {}, None, kin)
        for fusible, group in itertools.groupby(enumerate(self.stages[:upto]), lambda item: self._fuses(item[1])):
            places = [place for place, _ in group]
            if fusible and len(places) > 1:
                stages: list[Any] = [self.stages[place] for place in places]
                steps = [(stage.transform, *self._draw(stage, position, kin)) for stage in stages]
                example = recolour(example, steps).replace(range=stages[-1].range)
                continue
            for place in places:
                with _blaming(self.stages[place].name, trail.records):
                    example, trail = self._step(place, example, trail, position, kin)
        return example, trail

    def _fuses(self, stage: Stage) -> bool:
        return self.watch is None and stage.is_ours and isinstance(stage.transform, ColourTransform)

    def _draw(self, stage: Stage, position: Tensor, kin: str) -> tuple[Params, Tensor | None]:
        params, chance = (
            stage.transform.draw(key_for(self.seed, kin + stage.name, position)),
            stage.transform.probability,
        )
        if chance == 1:
            return params, None
        return params, tf.random.stateless_uniform([], key_for(self.seed, f"{kin}{stage.name}?", position)) < chance

    def _step(self, place: int, example: Example, trail: Trail, position: Tensor, kin: str) -> tuple[Example, Trail]:
        stage = self.stages[place]
        params, is_on = self._draw(stage, position, kin)
        # Resizing casts as it goes, which spares a float copy of the whole frame.
        if not (stage.transform.keeps_dtype or (stage.name == "input.resize" and is_on is None)):
            example = example.as_float()

        def change() -> tuple[dict[str, Any], Trail]:
            if isinstance(stage.transform, MixingTransform):
                return self._mix(place, example, trail, params, position, kin)
            changed = stage.transform.apply(example, params)
            return changed.tensors(), self._count_lost(trail, place, [example], changed)

        tensors, trail = change() if is_on is None else tf.cond(is_on, change, lambda: (example.tensors(), trail))
        example = example.with_tensors(tensors).replace(range=stage.range)
        if not stage.is_ours:
            trail = trail._replace(sound=trail.sound & is_sound(example))
        self._report(stage.name, example, trail, params, is_on, kin)
        return example, trail

    def _mix(
        self, place: int, example: Example, trail: Trail, params: Params, position: Tensor, kin: str
    ) -> tuple[dict[str, Any], Trail]:
        stage, others = self.stages[place], []
        assert isinstance(stage.transform, MixingTransform) and self.any_record
        for number in range(stage.transform.partners):
            their_kin = f"{kin}{stage.name}.{number}/"
            other, theirs = self.run(
                self.any_record(key_for(self.seed, their_kin, position)), position, place, their_kin
            )
            others.append(other.as_float())
            trail = Trail(
                tf.concat([trail.records, theirs.records], 0), trail.sound & theirs.sound, trail.lost + theirs.lost
            )
        mixed = stage.transform.mix(example, others, params)
        return mixed.tensors(), self._count_lost(trail, place, [example, *others], mixed)

    def _count_lost(self, trail: Trail, place: int, sources: list[Example], result: Example) -> Trail:
        if result.boxes is None or not self.stages[place].transform.geometric:
            return trail
        lost = tf.maximum(tf.add_n([tf.size(source.classes) for source in sources]) - tf.size(result.classes), 0)
        return trail._replace(lost=trail.lost + lost * tf.one_hot(place, len(self.stages), dtype=tf.int32))

    def _report(self, stage: str, example: Example, trail: Trail, params: Params, is_on: Tensor, kin: str) -> None:
        if self.watch:
            drawn = {name: tf.convert_to_tensor(value).numpy().tolist() for name, value in params.items()}
            applied = is_on is None or bool(is_on)
            self.watch(Sighting(stage, trail.records.numpy().tolist(), example.to_numpy(), drawn, applied, bool(kin)))


@contextlib.contextmanager
def _blaming(stage: str, records: Any) -> Iterator[None]:
    try:
        yield
    except StageError:
        raise
    except Exception as error:
        raise StageError(stage, [int(record) for record in records] if tf.executing_eagerly() else [], error) from error
