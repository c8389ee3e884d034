"""Detection losses, per anchor. Classes and coordinates are the first axis, as in `coding`."""

from framework.core.lazy import Tensor, tf


def cross_entropy(truth: Tensor, logits: Tensor) -> Tensor:
    return tf.nn.softplus(logits) - truth * logits


def _power(base: Tensor, exponent: float) -> Tensor:
    # Below 1, a power's gradient is infinite at 0.
    return tf.square(base) if exponent == 2 else (tf.abs(base) + 1e-6) ** exponent


def focal(truth: Tensor, logits: Tensor, alpha: float | None, gamma: float) -> Tensor:
    balance = 1.0 if alpha is None else alpha * truth + (1 - alpha) * (1 - truth)
    return tf.reduce_sum(balance * _power(truth - tf.sigmoid(logits), gamma) * cross_entropy(truth, logits), 0)


def quality_focal(quality: Tensor, logits: Tensor, gamma: float) -> Tensor:
    """Teaches each score to be the IoU of its box, so that the best-placed box also ranks first."""
    return tf.reduce_sum(_power(quality - tf.sigmoid(logits), gamma) * cross_entropy(quality, logits), 0)


def softmax_cross_entropy(truth: Tensor, logits: Tensor) -> Tensor:
    return tf.reduce_logsumexp(logits, 0) - tf.reduce_sum(truth * logits, 0)


def hard_negative(truth: Tensor, logits: Tensor, positive: Tensor, negative: Tensor, ratio: float) -> Tensor:
    """The positives, and the worst negatives of each image. One without boxes counts as having one."""
    losses = tf.reduce_sum(cross_entropy(truth, logits), 0)
    hardness = tf.stop_gradient(losses * negative)
    wanted = tf.cast(tf.maximum(tf.reduce_sum(positive, 1), 1) * ratio, tf.int64)
    last = tf.clip_by_value(wanted - 1, 0, tf.shape(losses, tf.int64)[1] - 1)
    cutoff = tf.gather(tf.sort(hardness, 1, "DESCENDING"), last, batch_dims=1)
    return losses * (positive + negative * tf.cast(hardness >= cutoff[:, None], tf.float32))


def smooth_l1(errors: Tensor) -> Tensor:
    sizes = tf.abs(errors)
    quadratic = tf.minimum(sizes, 1.0)
    return tf.reduce_sum(0.5 * quadratic**2 + sizes - quadratic, 0)


def iou_and_giou(boxes: Tensor, truth: Tensor) -> tuple[Tensor, Tensor]:
    (low, high), (true_low, true_high) = tf.split(boxes, 2), tf.split(truth, 2)

    def area(sides: Tensor) -> Tensor:
        return tf.multiply(*tf.unstack(sides))

    overlap = tf.minimum(high, true_high) - tf.maximum(low, true_low)  # negative where they are apart
    sides, true_sides = high - low, true_high - true_low
    shared = area(tf.nn.relu(overlap))
    union = area(sides) + area(true_sides) - shared + 1e-6
    hull = area(sides + true_sides - overlap) + 1e-6
    return shared / union, shared / union + union / hull - 1
