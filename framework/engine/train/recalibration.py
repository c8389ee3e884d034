"""The weights that get evaluated: the average, with batch-norm statistics measured for it.

Running statistics trail the weights, and with a high momentum in a short run they never arrive at all.
"""

from collections.abc import Collection, Iterator

import numpy as np

from framework.core.lazy import Tensor, tf
from framework.engine.network.network import ModelState
from framework.engine.train.feed import Feed
from framework.engine.train.step import TrainStep
from framework.pipeline.batch import model_inputs

_MOST_KEPT = 8 << 20  # pixel values


class Recalibrator:
    def __init__(self, train_step: TrainStep, feed: Feed, total_steps: int) -> None:
        plan, network = train_step.plan, train_step.network
        self._train_step, self._feed = train_step, feed
        self._steps = min(plan.eval.recalibrate, total_steps)
        self._images = feed.pipeline.batch_size // plan.train.accumulate
        self._together = max(self._images // train_step.devices.replicas, min(self._images, 2))  # as fit on one device
        self._kept: dict[frozenset[int], list[Tensor]] = {}
        momenta = {
            id(variable): layer.momentum
            for layer in network.norms
            for variable in (layer.moving_mean, layer.moving_variance)
        }
        self._learnt_share = network.statistics.each(
            [1 - momenta.get(id(variable), 1) for variable in network.statistics.variables]
        )

        # From zero, one pass leaves (1 - momentum) times the batch's own statistics, in any batch-norm layer.
        def measure(state: ModelState, image: Tensor) -> Tensor:
            blank = tf.where(self._learnt_share > 0, 0.0, state.statistics)
            return network(state._replace(statistics=blank), image, training=True)[1].statistics

        self._measure = tf.function(measure, autograph=False)

    def weights(self, quarantine: Collection[int]) -> ModelState:
        state = self._train_step.state
        with tf.device(self._train_step.devices.names[0]):
            average = self._train_step.network.weights.constrained(state.average)  # a mean of unit norms is shorter
            return self._recalibrated(state.model._replace(weights=average), quarantine)

    def _first_images(self, quarantine: Collection[int]) -> Iterator[Tensor]:
        """They are the same each time. Small ones are kept, since starting the pipeline costs more than they do."""
        if (key := frozenset(quarantine)) in self._kept:
            yield from self._kept[key]
            return
        kept = []
        for batch in self._feed.first_valid(self._steps, quarantine):
            yield (image := model_inputs(batch)["image"])
            if image.shape.num_elements() * self._steps <= _MOST_KEPT:
                kept.append(image)
        self._kept = {key: kept} if len(kept) == self._steps else {}

    def _recalibrated(self, state: ModelState, quarantine: Collection[int]) -> ModelState:
        share = self._learnt_share
        images = self._first_images(quarantine) if self._steps and share.any() else ()
        starts = range(0, self._images - self._together + 1, self._together)
        measured = [
            self._measure(state, pixels[at : at + self._together]).numpy() for pixels in images for at in starts
        ]
        measured = [values for values in measured if np.isfinite(values).all()]
        if not measured:
            return state
        fresh = np.mean(measured, 0, np.float64) / np.where(share > 0, share, 1)
        return state._replace(statistics=tf.where(share > 0, fresh.astype(np.float32), state.statistics))
