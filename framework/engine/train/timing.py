"""Which stage keeps the model waiting."""

import itertools
import time

from framework.core.lazy import Tensor, tf
from framework.pipeline.chain import READ
from framework.pipeline.pipeline import TrainingPipeline

_SAMPLES = 24


def slowest_stage(pipeline: TrainingPipeline) -> tuple[str, float]:
    """Its name, and the milliseconds that it adds to each example."""
    records, totals = pipeline.sampler.records_at(range(_SAMPLES)), [0.0]
    for length in range(len(pipeline.stages) + 1):

        @tf.function(autograph=False)
        def run(record: Tensor, position: Tensor, length: int = length) -> Tensor:
            return pipeline.runner.run(record, position, length)[0].tensors()

        seconds = []
        for position, record in enumerate([records[0], *records]):
            began = time.perf_counter()
            with tf.device("CPU"):
                run(tf.constant(record), tf.constant(position, tf.int64))
            seconds.append(time.perf_counter() - began)
        totals.append(sum(seconds[1:]) / _SAMPLES * 1000)  # the first call traces
    names = [READ, *(stage.path for stage in pipeline.stages)]
    return max(
        zip(names, (after - before for before, after in itertools.pairwise(totals)), strict=True),
        key=lambda cost: cost[1],
    )
