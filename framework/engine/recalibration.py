"""The weights that get evaluated: the average, with batch-norm statistics measured for it.

Running statistics trail the weights, and with a high momentum in a short run they never arrive at all.
"""

import itertools
from collections.abc import Iterable

import numpy as np

from framework.core.lazy import Tensor, tf
from framework.engine.network import ModelState, Network


class Recalibrator:
    def __init__(self, network: Network) -> None:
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

    def __call__(self, state: ModelState, images: Iterable[Tensor], batches: int) -> ModelState:
        share = self._learnt_share
        measured = [
            self._measure(state, image).numpy() for image in itertools.islice(images, batches if share.any() else 0)
        ]
        measured = [values for values in measured if np.isfinite(values).all()]
        if not measured:
            return state
        fresh = np.mean(measured, 0, np.float64) / np.where(share > 0, share, 1)
        return state._replace(statistics=tf.where(share > 0, fresh.astype(np.float32), state.statistics))
