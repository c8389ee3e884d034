"""Small data sets, written by Pillow, h5py and TensorFlow's own writer."""

import io
import itertools
import json
from pathlib import Path

import h5py
import numpy as np
from PIL import Image

from framework.core.lazy import tf

_SEEDS = itertools.count()


def noise(height=16, width=16, channels=3):
    return np.random.RandomState(next(_SEEDS)).randint(0, 200, (height, width, channels), np.uint8)


def encoded(pixels, kind="PNG", **options):
    content = io.BytesIO()
    Image.fromarray(pixels.squeeze()).save(content, kind, **options)
    return content.getvalue()


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def picture(path, height=16, width=16):
    pixels = noise(height, width)
    write(path, encoded(pixels))
    return pixels


def folders(root="data", count=6):
    for name, number in itertools.product("ab", range(count)):
        picture(f"{root}/{name}/{number}.png")
    return f"data=image_folder data.root={root}"


def marked(root="data"):
    """Sixteen training records, of which `z/odd.png` alone is nearly white, and alone in its class."""
    folders(f"{root}/train", 7)
    picture(f"{root}/train/a/extra.png")
    write(f"{root}/train/z/odd.png", encoded(250 + noise() % 5))
    folders(f"{root}/val", 2)
    return f"data=image_folder data.root={root}"


MARKED = "train/z/odd.png"


def voc(frames, root="data", size=(100, 100), declared=None):
    """`frames` holds a list of (label, x0, y0, x1, y1) for each image."""
    height, width = declared or size
    for number, boxes in enumerate(frames):
        picture(f"{root}/JPEGImages/{number}.png", *size)
        objects = "".join(
            f"<object><name>{label}</name><bndbox><xmin>{x0}</xmin><ymin>{y0}</ymin><xmax>{x1}</xmax><ymax>{y1}</ymax></bndbox></object>"
            for label, x0, y0, x1, y1 in boxes
        )
        write(
            f"{root}/Annotations/{number}.xml",
            f"<annotation><size><width>{width}</width><height>{height}</height></size>{objects}</annotation>",
        )
    return f"data=voc data.root={root} data.val_fraction=0"


def yolo(lines, names, root="data"):
    for number, line in enumerate(lines):
        picture(f"{root}/images/{number}.png", 64, 64)
        write(f"{root}/labels/{number}.txt", line)
    write(f"{root}/data.yaml", f"names: {names}")
    return f"data=yolo data.root={root} data.val_fraction=0"


def coco(annotations, categories, root="data"):
    """`annotations` holds (category id, box, crowd) for each image."""
    document = {
        "images": [],
        "annotations": [],
        "categories": [{"id": key, "name": name} for key, name in categories.items()],
    }
    for number, (category, box, crowd) in enumerate(annotations):
        picture(f"{root}/images/{number}.png", 64, 64)
        document["images"].append({"id": number, "file_name": f"{number}.png", "height": 64, "width": 64})
        document["annotations"].append({"image_id": number, "category_id": category, "bbox": box, "iscrowd": crowd})
    write(f"{root}/annotations/instances.json", json.dumps(document))
    return f"data=coco data.root={root} data.val_fraction=0"


def feature(value):
    values = (
        [value] if isinstance(value, bytes | int) else list(np.ravel(value)) if isinstance(value, np.ndarray) else value
    )
    if values and isinstance(values[0], bytes):
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=values))
    if values and isinstance(values[0], int | np.integer):
        return tf.train.Feature(int64_list=tf.train.Int64List(value=values))
    return tf.train.Feature(float_list=tf.train.FloatList(value=values))


def shard(path, records, compression=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            features = tf.train.Features(feature={key: feature(value) for key, value in record.items()})
            writer.write(tf.train.Example(features=features).SerializeToString())
    return f"data=tfrecord data.root={path}"


def labelled(count=5):
    return [{"image": encoded(noise()), "label": number % 2} for number in range(count)]


def od_record(label=1, **changes):
    corners = {"xmin": [0.1], "ymin": [0.2], "xmax": [0.5], "ymax": [0.8]}
    record = {"image/encoded": encoded(noise(64, 64)), "image/object/class/label": [label]}
    return record | {
        f"image/object/bbox/{key}": value for key, value in (corners | changes).items() if value is not None
    }


def hdf5(path, arrays, **options):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        for name, values in arrays.items():
            file.create_dataset(name, data=values, **(options if values.ndim > 2 else {}))
    return f"data=hdf5 data.root={path}"


def floats(*shape):
    return np.random.RandomState(next(_SEEDS)).rand(*shape).astype(np.float32)
