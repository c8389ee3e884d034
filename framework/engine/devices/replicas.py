"""One copy of the training state on each device, kept equal by all-reduce.

`strategy.reduce` is not an all-reduce: on one machine it copies every gradient to one device, and adds them there.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from framework.core.lazy import Tensor, tf
from framework.engine.devices.devices import Devices

T = TypeVar("T")


class Replicas:
    """This worker's devices. With only one in all, each method is plain."""

    def __init__(self, devices: Devices) -> None:
        self.names, self.count, self._strategy = devices.names, devices.replicas, devices.strategy()

    def mirrored(self, tensors: T) -> tuple[T, ...]:
        """A copy on each device."""
        return self._placed([tensors] * len(self.names))

    def shares(self, rows: dict[str, Any]) -> tuple[dict[str, Any], ...]:
        """Cut on the host, so that each device is sent its own rows and no others."""
        if len(self.names) == 1:
            return (rows,)
        with tf.device("CPU:0"):
            parts = divided(rows, len(self.names))
        return self._placed(parts)

    def run(self, function: Callable[..., T], *arguments: Sequence[Any]) -> list[T]:
        """Each argument has a value for each device. `function` may call `summed` and `spread`."""
        per_device = list(zip(*arguments, strict=True))
        if not self._strategy:
            return [function(*per_device[0])]
        results: dict[int, T] = {}

        def on_replica(place: int) -> None:
            results[place] = function(*per_device[place])

        places = self._strategy.experimental_distribute_values_from_function(
            lambda context: context.replica_id_in_sync_group % len(per_device)
        )
        self._strategy.run(tf.autograph.experimental.do_not_convert(on_replica), (places,))
        return [results[place] for place in range(len(per_device))]

    def summed(self, tensors: T) -> T:
        """Over the devices of all workers, in one all-reduce of float32."""
        if not self._strategy:
            return tensors
        parts = tf.nest.flatten(tensors)
        flat = tf.concat([tf.reshape(part, [-1]) for part in parts], 0)
        sums = tf.split(tf.distribute.get_replica_context().all_reduce("sum", flat), list(map(tf.size, parts)))
        shaped = [tf.reshape(total, part.shape) for total, part in zip(sums, parts, strict=True)]
        return tf.nest.pack_sequence_as(tensors, shaped)

    def spread(self, values: Tensor) -> Tensor:
        """This device's values at its place in the global batch, among zeros. So `summed` gathers them as well."""
        place, size = tf.distribute.get_replica_context().replica_id_in_sync_group, values.shape[0]
        padded = tf.pad(values, [[place * size, (self.count - 1 - place) * size]])
        return tf.ensure_shape(padded, [self.count * size])

    def _placed(self, parts: Sequence[T]) -> tuple[T, ...]:
        placed = []
        for name, part in zip(self.names, parts, strict=True):
            with tf.device(name):
                placed.append(tf.nest.map_structure(tf.identity, part))
        return tuple(placed)


def divided(inputs: dict[str, Any], parts: int) -> list[dict[str, Any]]:
    if parts == 1:
        return [inputs]
    columns = [tf.split(values, parts) for values in tf.nest.flatten(inputs)]
    return [tf.nest.pack_sequence_as(inputs, list(row)) for row in zip(*columns, strict=True)]
