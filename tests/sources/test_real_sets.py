from collections import Counter

import pytest

from tests.support import building

# The records and boxes of each split, and the findings that are no mere warnings.
SETS = {
    "lights": ("yolo", {"train": (699, 917), "val": (200, 272)}, {}),
    "bccd/BCCD": ("voc", {"train": (205, 2805), "val": (87, 1138), "test": (72, 945)}, {"box_empty": 2}),
    "bccd/all_boxes.csv": ("csv", {"train": (364, 4888)}, {"box_empty": 2}),
    "light_crops": ("image_folder", {"train": (1187, 0), "test": (297, 0)}, {}),
    "mnist_5k": ("csv", {"train": (5000, 0)}, {}),
    "membrane": ("paired_folders", {"train": (30, 0)}, {}),
    "tfrecords/od_ibm_anki": ("od_tfrecord", {"train": (36, 52)}, {}),
    "tfrecords/od_roboflow_box": ("od_tfrecord", {"val": (200, None), "test": (100, None)}, {}),
    "tfrecords/tfx_cifar10": ("tfrecord", {"train": (128, 0), "test": (128, 0)}, {}),
    "tfrecords/gzip_tfrecorder": ("tfrecord", {"val": (2, 0), "test": (2, 0)}, {}),
    "hdf5/srcnn_pairs": ("hdf5", {"train": (169, 0)}, {}),
}


@pytest.mark.parametrize("name", SETS)
def test_inspect_finds_the_overrides_and_the_counts_are_the_published_ones(cli, shared, name):
    source, splits, faults = SETS[name]
    overrides = cli(f"inspect {shared / name} --json").json["overrides"]
    assert f"data={source}" in overrides
    document = building.resolved(f"{' '.join(overrides)} data.val_fraction=0").findings.document()
    assert document["splits"].keys() == splits.keys()
    for split, (records, boxes) in splits.items():
        assert document["splits"][split]["records"] == records and boxes in (None, document["splits"][split]["boxes"])
    assert Counter(found["code"] for found in document["findings"] if found["action"] != "warn") == faults


def test_boschs_labels_are_counted(shared):
    document = building.resolved(
        f"data=bosch data.root={shared}/bosch validate.image_missing.action=drop"
    ).findings.document()
    counts = {split: tuple(own.values()) for split, own in document["splits"].items()}
    assert counts == {"train": (5093, 10756), "additional_train": (215, 321), "test": (8334, 13486)}
    boxes = Counter(
        (found["code"], found["split"])
        for found in document["findings"]
        if found["code"].startswith("box") and found["action"] != "warn"
    )
    assert boxes == {
        ("box_outside_image", "train"): 71,
        ("box_outside_image", "additional_train"): 1,
        ("box_duplicate", "test"): 4,
    }
