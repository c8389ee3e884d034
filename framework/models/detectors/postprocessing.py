"""From a detector's candidates to the objects that it reports."""

import dataclasses
from typing import Any

from framework.core import boxes as box_math
from framework.core.coordinates import real
from framework.core.lazy import Tensor, tf
from framework.core.rotated import rotated_iou
from framework.core.schema import Fraction, SettingError
from framework.models.detectors.heads.base import Columns
from framework.models.detectors.voting import voted

_MOVED_BY_VOTING = 0.15  # in IoU: two boxes on the verge of suppression may end this much further apart


@dataclasses.dataclass(frozen=True, kw_only=True)
class PostProcessor:
    """Greedy non-maximum suppression within each class. Candidates with `corners` overlap as polygons."""

    nms_iou: Fraction | None = 0.5
    """A box that overlaps a better one of its class by more is suppressed. With null, none is."""
    box_voting: bool = False
    """Average each box that is kept with those that it suppresses, weighted by their score and overlap."""

    def __post_init__(self) -> None:
        if self.box_voting and self.nms_iou is None:
            raise SettingError("box_voting needs suppression. Set model.postprocessor.nms_iou=0.5")

    @property
    def rival_iou(self) -> float:
        """Of two boxes that overlap so much, either may have suppressed the other."""
        if self.nms_iou is None:
            return 1.0
        return self.nms_iou - _MOVED_BY_VOTING if self.box_voting else self.nms_iou

    def __call__(self, candidates: Columns, extent: Tensor, rows: Any, min_score: float) -> Columns:
        """At most `rows` of one image's candidates, best first. Their boxes lie within `extent`."""
        if self.nms_iou is None:
            return _rows(candidates, _best(candidates["scores"], rows, min_score))
        # Boxes are moved so that those of different classes never overlap.
        apart = candidates["boxes"] + real(candidates["classes"])[:, None] * (tf.reduce_max(extent) + 1)
        if "corners" in candidates:
            kept = _suppress_polygons(candidates, apart, rows, self.nms_iou, min_score)
        else:
            kept, _ = tf.image.non_max_suppression_with_scores(
                apart, candidates["scores"], rows, self.nms_iou, min_score
            )
        found = _rows(candidates, kept)
        if self.box_voting:
            found |= voted(candidates, apart, kept, self.nms_iou, _iou)
        return found


def _rows(candidates: Columns, rows: Tensor) -> Columns:
    return {name: tf.gather(values, rows) for name, values in candidates.items()}


def _best(scores: Tensor, rows: Any, min_score: float) -> Tensor:
    ranked = tf.math.top_k(scores, tf.minimum(rows, tf.size(scores)))
    return ranked.indices[: tf.reduce_sum(tf.cast(ranked.values > min_score, tf.int32))]


def _iou(some: Columns, others: Columns) -> Tensor:
    """Leading dimensions broadcast."""
    if "corners" in some:
        return rotated_iou(some["corners"], others["corners"])
    return box_math.iou(some["boxes"], others["boxes"])


def _suppress_polygons(candidates: Columns, apart: Tensor, rows: Any, nms_iou: float, min_score: float) -> Tensor:
    """Each winner is held only against the candidates whose boxes it touches."""
    corners, scores = candidates["corners"], candidates["scores"]

    def keep_best(count: Tensor, alive: Tensor, kept: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        best = tf.argmax(alive, output_type=tf.int32)
        is_best = real(tf.range(tf.size(scores)) == best)
        near = tf.where(box_math.intersection(tf.gather(apart, best), apart) * alive + is_best > 0)
        overlaps = rotated_iou(tf.gather(corners, best)[None], tf.gather_nd(corners, near))
        beaten = tf.tensor_scatter_nd_update(0 * alive, near, real(overlaps > nms_iou))
        return count + 1, alive * (1 - beaten) * (1 - is_best), kept + is_best * scores

    _, _, kept = tf.while_loop(
        lambda count, alive, _: (count < rows) & (tf.reduce_sum(alive) > 0),
        tf.autograph.experimental.do_not_convert(keep_best),
        (tf.constant(0), scores * real(scores > min_score), 0 * scores),
    )
    return _best(kept, rows, min_score)
