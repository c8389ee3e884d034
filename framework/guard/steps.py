"""A Keras step as something that can be judged, undone and tried again."""

import contextlib
import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from framework.core.lazy import Tensor, tf
from framework.guard.blame import Results
from framework.guard.state import Snapshot, Variables, optimizers_of, restore
from framework.guard.values import field_arrays, file_names
from framework.guard.watching import as_array

Step = Callable[[Any], Any]  # from a batch to its logs


def losses_in(logs: Any) -> dict[str, Tensor]:
    """A metric may be NaN for good reason, as a precision is with nothing predicted. A loss may not."""
    return {name: value for name, value in logs.items() if "loss" in name} if isinstance(logs, Mapping) else {}


def is_finite(logs: Any, measures: Tensor) -> bool:
    return all(np.isfinite(as_array(value)).all() for value in [measures, *losses_in(logs).values()])


@dataclasses.dataclass
class KerasStep:
    """A `blame.FailedStep`. Each trial starts from `before`, and leaves the model so."""

    model: Any
    batch: Any
    variables: Variables
    before: Snapshot
    compiled: Step  # as training runs it
    eager: Step
    others: list[Any] = dataclasses.field(default_factory=list)  # batches

    def __post_init__(self) -> None:
        self.traced = self.compiled is not self.eager and not self.model.run_eagerly
        self.xla = self.traced and bool(self.model.jit_compile)
        self._whole = whole_batch(self.model, self.batch)
        self.fields, self.size = field_arrays(self._whole), batch_size(self._whole)
        self.live = list(range(self.size))

    def replay(self) -> Results:
        gradients: dict[str, Tensor] = {}
        with self._trial(), _noting_gradients(self.model, gradients):
            strategy = self.model.distribute_strategy
            replicas = strategy.experimental_local_results(strategy.run(self.eager, (self.batch,)))
            losses = [losses_in(logs) for logs in replicas]
            return Results(next((loss for loss in losses if not is_finite(loss, 0.0)), losses[0]), gradients)

    def fails(self, rows: np.ndarray) -> bool:
        return self._fails_on(_shared_out(self.model, take_rows(self._whole, rows), self.batch))

    def others_pass(self) -> bool | None:
        return not all(map(self._fails_on, self.others)) if self.others else None

    def names(self, rows: list[int]) -> list[str]:
        return file_names(self.fields, self.size, rows) if rows else []

    def _fails_on(self, batch: Any) -> bool:
        with self._trial() as scale:
            try:
                logs = self.compiled(batch)
            except Exception:  # the user's code may raise anything, and that is the answer
                return True
            return not is_finite(logs, self.variables.measure()) or self.variables.scale() < scale

    @contextlib.contextmanager
    def _trial(self) -> Iterator[float]:
        """Under float16, without the loss scale: what is still not finite then is no routine overflow."""
        restore(self.before)
        for scale in self.variables.scales:
            scale.assign(min(scale.numpy(), 1))
        try:
            yield self.variables.scale()
        finally:
            restore(self.before)


def batch_size(batch: Any) -> int:
    return next((int(values.shape[0]) for values in tf.nest.flatten(batch) if len(getattr(values, "shape", ()))), 1)


def whole_batch(model: Any, batch: Any) -> Any:
    """Under a distribution strategy, the replicas' shares joined."""
    if model.distribute_strategy.num_replicas_in_sync == 1:
        return batch
    shares = model.distribute_strategy.experimental_local_results(batch)
    return tf.nest.map_structure(lambda *parts: None if parts[0] is None else tf.concat(parts, 0), *shares)


def _shared_out(model: Any, whole: Any, like: Any) -> Any:
    strategy = model.distribute_strategy
    if strategy.num_replicas_in_sync == 1:
        return whole
    ends = np.cumsum([0, *map(batch_size, strategy.experimental_local_results(like))])
    shares = [tf.nest.map_structure(lambda values: values[a:b], whole) for a, b in itertools.pairwise(ends)]  # noqa: B023
    return strategy.experimental_distribute_values_from_function(
        lambda context: shares[context.replica_id_in_sync_group]
    )


def take_rows(batch: Any, rows: np.ndarray) -> Any:
    return tf.nest.map_structure(functools.partial(_take, rows, batch_size(batch)), batch)


def _take(rows: np.ndarray, size: int, values: Any) -> Any:
    if isinstance(values, tf.SparseTensor):
        return tf.sparse.concat(0, [tf.sparse.split(values, size, 0)[row] for row in rows])
    shape = getattr(values, "shape", None)
    return tf.gather(values, rows) if shape is not None and shape[:1] == [size] else values


@contextlib.contextmanager
def _noting_gradients(model: Any, gradients: dict[str, Tensor]) -> Iterator[None]:
    def noting(apply: Callable[..., Any], grads: Any, trainable_variables: Any = None) -> Any:
        for gradient, variable in zip(grads, trainable_variables or model.trainable_weights, strict=False):
            if gradient is not None:
                gradients[getattr(variable, "path", variable.name)] = gradient
        return apply(grads, trainable_variables)

    optimizers = optimizers_of(model)
    for optimizer in optimizers:
        vars(optimizer)["apply"] = functools.partial(noting, optimizer.apply)
    try:
        yield
    finally:
        for optimizer in optimizers:
            del vars(optimizer)["apply"]
