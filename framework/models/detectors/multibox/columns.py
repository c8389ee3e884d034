"""Teaching a head on a bounded number of each image's matched anchors."""

from framework.core.coordinates import real
from framework.core.example import Example
from framework.core.lazy import Tensor, tf
from framework.models.detectors.heads.base import Columns, Head, Taught
from framework.models.detectors.multibox import coding

_GOLDEN = 0.6180339887  # its multiples spread evenly over 0 to 1


def targets(head: Head, example: Example, classes: Tensor, boxes: Tensor, rows: Tensor) -> Columns:
    """`classes`, `boxes` and `rows` are each anchor's. In a crowd, the anchors that are picked stand for the rest."""
    is_matched = real(classes >= 0)
    luck = real(tf.range(tf.size(classes), dtype=tf.float64) * _GOLDEN % 1)
    ranks, picked = tf.math.top_k(tf.pad(is_matched * (1 + luck), [[0, head.taught_anchors]]), head.taught_anchors)
    is_used = ranks > 0
    picked = tf.where(is_used, tf.cast(picked, tf.int64), 0)
    rows = tf.where(is_used, tf.gather(rows, picked) + 1, 0)
    objects = {
        name: tf.gather(tf.pad(values, [[1, 0]] + [[0, 0]] * (len(values.shape) - 1)), rows)
        for field in example.fields
        for name, values in field.own(example).items()
        if name in getattr(field, "columns", ())
    }
    found = head.targets(objects | {"boxes": tf.gather(boxes, picked)})
    share = tf.maximum(tf.reduce_sum(is_matched) / head.taught_anchors, 1.0)
    return found | {"picked": picked, "labelled": found["labelled"] * real(is_used), "share": share}


def losses(
    head: Head,
    outputs: Columns,
    targets: Columns,
    anchors: Tensor,
    overlaps: Tensor,
    scales: tuple[float, float],
    extent: Tensor,
) -> tuple[Columns, Tensor]:
    """The head's terms for each example, and what each anchor's score is taught.

    That is the mean of its box's IoU and the head's own measure, so that the best shape ranks first.
    """
    picked, labelled = targets["picked"], targets["labelled"]
    offsets = tf.gather(tf.stop_gradient(outputs["anchors"]), picked, batch_dims=1)[..., :4]
    values, anchors = tf.gather(outputs["values"], picked, batch_dims=1), tf.gather(anchors, picked)
    taught = Taught(values, anchors, coding.decode_rows(offsets, anchors, scales), outputs.get("maps"), extent)
    terms, quality = head.losses(taught, targets)

    changes = tf.stop_gradient(labelled * (quality - tf.gather(overlaps, picked, batch_dims=1)) / 2)
    examples, anchor_count = tf.unstack(tf.shape(overlaps, tf.int64))
    places = picked + tf.range(examples)[:, None] * anchor_count
    overlaps += tf.reshape(tf.math.unsorted_segment_sum(changes, places, tf.size(overlaps)), tf.shape(overlaps))
    weight = head.weight * targets["share"]
    return {name: weight * tf.reduce_sum(term * labelled, 1) for name, term in terms.items()}, overlaps
