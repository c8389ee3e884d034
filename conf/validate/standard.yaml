# Checks run in this order, each on what the earlier ones left. An action is error, warn, fix, drop or ignore;
# auto is the usual one, which docs/validation.md lists.
record_corrupt: {_target_: framework.checks.RecordCorrupt, action: auto}
image_missing: {_target_: framework.checks.ImageMissing, action: auto}
image_corrupt: {_target_: framework.checks.ImageCorrupt, action: auto}
exif_rotated: {_target_: framework.checks.ExifRotated, action: auto}
image_size_mismatch: {_target_: framework.checks.ImageSizeMismatch, action: auto}
label_unknown: {_target_: framework.checks.LabelUnknown, action: auto}
box_not_finite: {_target_: framework.checks.BoxNotFinite, action: auto}
box_format_suspect: {_target_: framework.checks.BoxFormatSuspect, action: auto}
box_duplicate: {_target_: framework.checks.BoxDuplicate, action: auto}
box_inverted: {_target_: framework.checks.BoxInverted, action: auto}
box_empty: {_target_: framework.checks.BoxEmpty, action: auto}
box_outside_image: {_target_: framework.checks.BoxOutsideImage, action: auto}
box_tiny: {_target_: framework.checks.BoxTiny, action: auto}
anchor_coverage: {_target_: framework.checks.AnchorCoverage, action: auto}
non_finite: {_target_: framework.checks.NonFinite, action: auto}
range_exceeded: {_target_: framework.checks.RangeExceeded, action: auto}
range_underused: {_target_: framework.checks.RangeUnderused, action: auto}
image_constant: {_target_: framework.checks.ImageConstant, action: auto}
record_duplicate: {_target_: framework.checks.RecordDuplicate, action: auto}
split_leak: {_target_: framework.checks.SplitLeak, action: auto}
class_imbalance: {_target_: framework.checks.ClassImbalance, action: auto}
stage_collapse: {_target_: framework.checks.StageCollapse, action: auto}
