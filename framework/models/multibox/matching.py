"""Which anchors learn which box."""

from framework.core import boxes as box_math
from framework.core.lazy import Tensor, tf

BACKGROUND, UNDECIDED = -1, -2


def match(
    boxes: Tensor, classes: Tensor, anchors: Tensor, top_k: int, thresholds: tuple[float, float] | None
) -> tuple[Tensor, Tensor]:
    """Each anchor's class and box. An anchor without a box gets itself, so that every later formula stays finite.

    A box takes its `top_k` best anchors, however small it is. With `thresholds` (background, object) it takes
    those above the second instead, and always its best one.
    """
    boxes, classes = tf.concat([boxes, tf.zeros([1, 4])], 0), tf.concat([classes, [-1]], 0)  # never an empty list
    shared = box_math.intersection(boxes[:, None], anchors[None])
    touching = tf.where(tf.reduce_max(shared, 0) > 0)  # with small objects, few are; the rest is background
    near = tf.gather_nd(anchors, touching)
    labels, owners = _assign(boxes, classes, near, tf.gather(shared, touching[:, 0], axis=1), top_k, thresholds)
    everywhere = tf.tensor_scatter_nd_update(tf.fill(tf.shape(anchors)[:1], BACKGROUND), touching, labels)
    matched = tf.tensor_scatter_nd_update(
        anchors, touching, tf.where(labels[:, None] >= 0, tf.gather(boxes, owners), near)
    )
    return everywhere, matched


def _assign(
    boxes: Tensor, classes: Tensor, anchors: Tensor, shared: Tensor, top_k: int, thresholds: tuple[float, float] | None
) -> tuple[Tensor, Tensor]:
    areas, anchor_areas = box_math.area(boxes)[:, None], box_math.area(anchors)
    overlap = shared / (areas + anchor_areas - shared) * tf.cast(classes[:, None] >= 0, tf.float32)
    fitness = overlap * (1 - 0.1 * _off_centre(boxes, anchors))  # a box inside several anchors overlaps them equally
    ranked = tf.math.top_k(tf.pad(fitness, [[0, 0], [0, top_k]]), top_k).values
    best = (fitness >= ranked[:, :1]) & (overlap > 0)
    if thresholds:
        wanted = best | ((overlap >= thresholds[1]) & (overlap > 0))
    else:
        wanted = (fitness >= tf.maximum(ranked[:, -1:], 0.5 * ranked[:, :1])) & (overlap > 0)
    owners = tf.argmax((overlap + tf.cast(best, tf.float32)) * tf.cast(wanted, tf.float32), 0)

    undecided = tf.reduce_any((classes[:, None] < 0) & (shared > 0.5 * tf.minimum(anchor_areas, areas + 1e-9)), 0)
    if thresholds:
        undecided |= tf.reduce_max(overlap, 0) > thresholds[0]
    unmatched = tf.where(undecided, UNDECIDED, BACKGROUND)
    return tf.where(tf.reduce_any(wanted, 0), tf.gather(classes, owners), unmatched), owners


def _off_centre(boxes: Tensor, anchors: Tensor) -> Tensor:
    """From 0, for a shared centre, to 1, where the two only touch at a corner."""
    box, anchor = tf.unstack(boxes[:, None], 4, axis=-1), tf.unstack(anchors, 4, axis=-1)
    across, down = (
        tf.abs(box[low] + box[low + 2] - anchor[low] - anchor[low + 2])
        / (tf.abs(box[low + 2] - box[low]) + anchor[low + 2] - anchor[low])
        for low in (0, 1)
    )
    return (across + down) / 2
