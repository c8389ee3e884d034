"""Settings that have a new key. A stored run is migrated, and anyone who types an old key is told the new one."""

_CRITERION = (
    "class_loss",
    "focal_alpha",
    "focal_gamma",
    "negatives_per_positive",
    "softmax_weight",
    "box_loss",
    "box_weight",
)
MOVED_TO_ANCHORS = {
    "task.matching": "model.matcher.rule",
    "task.top_k": "model.matcher.top_k",
    "task.thresholds": "model.matcher.thresholds",
    "task.box_scales": "model.box_scales",
    **{f"task.{name}": f"model.criterion.{name}" for name in _CRITERION},
}
MOVED_TO_POSTPROCESSOR = {f"task.{name}": f"model.postprocessor.{name}" for name in ("nms_iou", "box_voting")}
MOVED_SETTINGS = MOVED_TO_ANCHORS | MOVED_TO_POSTPROCESSOR
