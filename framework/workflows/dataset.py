"""Training's batches, for another loop."""

from typing import Any

import numpy as np

from framework.core.lazy import Tensor, tf
from framework.core.parallel import cpu_count
from framework.engine.train.feed import open_reader, training_pipeline
from framework.forensics.data import examine_data
from framework.guard.datasets import refusing
from framework.guard.verdict import Verdict
from framework.plan.resolved import ResolvedPlan


def guarded_batches(resolved: ResolvedPlan, first_step: int) -> Any:
    """Only the images, the records and their labels. A batch that training would halt on raises, with the verdict."""
    pipeline = training_pipeline(resolved, open_reader(resolved))

    def judge(position: int, batch: dict[str, np.ndarray]) -> Verdict:
        step, slots = first_step + position, np.flatnonzero(~batch["is_valid"]).tolist()
        suspects = [(int(batch["records"][slot, 0]), pipeline.positions(step)[slot]) for slot in slots]
        found = examine_data(pipeline, resolved.plan.task.targets, suspects)
        names = found.records if found else [resolved.index.names[record] for record, _ in suspects]
        summary = found.summary if found else f"{names[0]} is not valid, but is when it is made again."
        return Verdict(
            cause=found.cause if found else "unknown",
            summary=f"in batch {step}, {summary}",
            advice=found.advice if found else "",
            examples=slots,
            records=names,
            stage=found.stage if found else None,
            details=found.details if found else {},
        )

    def plain(batch: dict[str, Tensor]) -> dict[str, Tensor]:
        labels = {key: values for field in pipeline.fields for key, values in field.batched(batch).items()}
        return {"image": batch["image"], "records": batch["records"][:, 0], **labels}

    batches = pipeline.batches(first_step).take(max(resolved.steps - first_step + 1, 0))
    guarded = refusing(batches, lambda batch: tf.reduce_all(batch["is_valid"]), judge)
    options = tf.data.Options()
    options.threading.private_threadpool_size = cpu_count()  # `judge` runs stages, and needs the shared pool free
    return guarded.map(tf.autograph.experimental.do_not_convert(plain)).with_options(options)
