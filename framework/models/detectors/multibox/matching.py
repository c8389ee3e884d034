"""Which anchors learn which box."""

import dataclasses
from typing import Literal

from framework.core import boxes as box_math
from framework.core.lazy import Tensor, tf
from framework.core.schema import Count, Interval

BACKGROUND, UNDECIDED = -1, -2
_MOST_PAIRS = 2**20  # of a box and an anchor, in memory at a time
_MOST_PAIRS_ON_A_DEVICE = 2**23


@dataclasses.dataclass(frozen=True, kw_only=True)
class AnchorMatcher:
    """Matches by overlap, in the input pipeline or on the device."""

    rule: Literal["top_k", "threshold"] = "top_k"
    """`top_k` gives a tiny box as many anchors as a large one. `threshold` is the classic rule."""
    top_k: Count = 7
    """Anchors per box."""
    thresholds: Interval = (0.5, 0.5)
    """With `threshold`: background below the first IoU, an object from the second."""

    @property
    def match_iou(self) -> float:
        """The overlap at which an anchor learns a box well."""
        return self.thresholds[1] if self.rule == "threshold" else 0.25

    def for_example(self, boxes: Tensor, classes: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        return match_rows(boxes, classes, anchors, self.top_k, self._thresholds)

    def for_batch(self, boxes: Tensor, classes: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
        return match_batch(boxes, classes, anchors, self.top_k, self._thresholds)

    @property
    def _thresholds(self) -> tuple[float, float] | None:
        return self.thresholds if self.rule == "threshold" else None


def match_rows(
    boxes: Tensor, classes: Tensor, anchors: Tensor, top_k: int, thresholds: tuple[float, float] | None
) -> tuple[Tensor, Tensor, Tensor]:
    """Each anchor's class, box and that box's row. One without a box gets itself, so that later formulas stay finite.

    A box takes its `top_k` best anchors, however small it is. With `thresholds` (background, object) it takes
    those above the second instead, and always its best one. Integers are int64, since a GPU leaves int32 to the host.
    """
    boxes = tf.concat([boxes, tf.zeros([1, 4])], 0)  # never an empty list
    classes = tf.concat([tf.cast(classes, tf.int64), [-1]], 0)
    count = tf.shape(anchors)[0]
    together = tf.maximum(_MOST_PAIRS // count, 1)

    def add_boxes(start: Tensor, claims: Tensor, owners: Tensor, undecided: Tensor) -> tuple[Tensor, ...]:
        chunk = slice(start, start + together)
        shared = box_math.intersection(boxes[chunk, None], anchors[None])
        touching = tf.where(tf.reduce_max(shared, 0) > 0)  # with small objects, few are; the rest is background
        near, shared = tf.gather_nd(anchors, touching), tf.gather(shared, touching[:, 0], axis=1)
        claim, owner, doubt = (
            tf.scatter_nd(touching, values, tf.shape(anchors, tf.int64)[:1])
            for values in _claims(boxes[chunk], classes[chunk], near, shared, top_k, thresholds)
        )
        owners = tf.where(claim > claims, tf.cast(start, tf.int64) + owner, owners)
        return start + together, tf.maximum(claim, claims), owners, undecided | doubt

    nothing = tf.zeros_like(anchors[:, 0])
    _, claims, owners, undecided = tf.while_loop(
        lambda start, *_: start < tf.size(classes),
        tf.autograph.experimental.do_not_convert(add_boxes),
        (0, nothing, tf.cast(nothing, tf.int64), nothing > 0),
        parallel_iterations=1,
    )
    return *_taught(boxes, classes, anchors, claims, owners, undecided), owners


def match_batch(
    boxes: Tensor, classes: Tensor, anchors: Tensor, top_k: int, thresholds: tuple[float, float] | None
) -> tuple[Tensor, Tensor]:
    """The same for a batch that is padded with -1. It weighs every anchor: picking some would stall an accelerator."""
    boxes = tf.pad(boxes, [[0, 0], [0, 1], [0, 0]])
    classes = tf.concat([tf.cast(classes, tf.int64), [[-1]] * classes.shape[0]], 1)  # no GPU kernel pads int64
    nothing = tf.zeros([classes.shape[0], anchors.shape[0]])
    together = max(_MOST_PAIRS_ON_A_DEVICE // nothing.shape.num_elements(), 1)

    def add_boxes(start: Tensor, row: Tensor, claims: Tensor, owners: Tensor, undecided: Tensor) -> tuple[Tensor, ...]:
        """`start` is counted on the host, and `row`, its equal, on the device."""
        chunk = slice(start, start + together)
        some, their_classes = tf.transpose(boxes[:, chunk], [1, 0, 2]), tf.transpose(classes[:, chunk])
        shared = box_math.intersection(some[..., None, :], anchors)
        claim, owner, doubt = _claims(some, their_classes, anchors, shared, top_k, thresholds)
        owners = tf.where(claim > claims, row + owner, owners)
        return start + together, row + together, tf.maximum(claim, claims), owners, undecided | doubt

    _, _, claims, owners, undecided = tf.while_loop(
        lambda start, *_: start < tf.shape(classes)[1],
        tf.autograph.experimental.do_not_convert(add_boxes),
        (0, tf.constant(0, tf.int64), nothing, tf.cast(nothing, tf.int64), nothing > 0),
        parallel_iterations=1,
    )
    return _taught(boxes, classes, anchors, claims, owners, undecided)


def _taught(
    boxes: Tensor, classes: Tensor, anchors: Tensor, claims: Tensor, owners: Tensor, undecided: Tensor
) -> tuple[Tensor, Tensor]:
    classes, boxes = (tf.gather(values, owners, batch_dims=owners.shape.rank - 1) for values in (classes, boxes))
    labels = tf.where(claims > 0, classes, tf.where(undecided, tf.constant(UNDECIDED, tf.int64), BACKGROUND))
    return labels, tf.where(claims[..., None] > 0, boxes, anchors)


def _claims(
    boxes: Tensor, classes: Tensor, anchors: Tensor, shared: Tensor, top_k: int, thresholds: tuple[float, float] | None
) -> tuple[Tensor, Tensor, Tensor]:
    """For each anchor: the strongest claim on it, or 0; whose that is; and whether it is too near to be background."""
    areas, anchor_areas = box_math.area(boxes)[..., None], box_math.area(anchors)
    overlap = shared / (areas + anchor_areas - shared) * tf.cast(classes[..., None] >= 0, tf.float32)
    fitness = overlap * (1 - 0.1 * _off_centre(boxes, anchors))  # a box inside several anchors overlaps them equally
    ranked = tf.math.top_k(tf.pad(fitness, [[0, 0]] * classes.shape.rank + [[0, top_k]]), top_k).values
    best = (fitness >= ranked[..., :1]) & (overlap > 0)
    if thresholds:
        wanted = best | ((overlap >= thresholds[1]) & (overlap > 0))
    else:
        wanted = (fitness >= tf.maximum(ranked[..., -1:], 0.5 * ranked[..., :1])) & (overlap > 0)
    claims = (overlap + tf.cast(best, tf.float32)) * tf.cast(wanted, tf.float32)

    undecided = tf.reduce_any((classes[..., None] < 0) & (shared > 0.5 * tf.minimum(anchor_areas, areas + 1e-9)), 0)
    if thresholds:
        undecided |= tf.reduce_max(overlap, 0) > thresholds[0]
    return tf.reduce_max(claims, 0), tf.argmax(claims, 0), undecided


def _off_centre(boxes: Tensor, anchors: Tensor) -> Tensor:
    """From 0, for a shared centre, to 1, where the two only touch at a corner."""
    box, anchor = tf.unstack(boxes[..., None, :], 4, axis=-1), tf.unstack(anchors, 4, axis=-1)
    across, down = (
        tf.abs(box[low] + box[low + 2] - anchor[low] - anchor[low + 2])
        / (tf.abs(box[low + 2] - box[low]) + anchor[low + 2] - anchor[low])
        for low in (0, 1)
    )
    return (across + down) / 2
