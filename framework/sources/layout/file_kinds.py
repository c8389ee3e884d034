"""What kind of thing a file is, from its name and its first bytes."""

import re
from pathlib import Path

from framework.io.paths import IMAGE_SUFFIXES
from framework.io.text import read_start
from framework.io.tfrecord_frames import is_tfrecord
from framework.sources.layout.split_words import split_named

IMAGE, CLUTTER, LIST, TABLE = "image", "clutter", "split list", "table"
# Formats that hold labels or whole records, and that no source reads. They are refused by name.
UNSUPPORTED = {
    "CreateML": "Export it as COCO, VOC or YOLO.",
    "CVAT XML": "Export it as COCO, VOC or YOLO.",
    "Supervisely": "Export it as COCO, VOC or YOLO.",
    "YOLO Keras": "Export it as COCO, VOC or YOLO.",
    "DOTA": "Rotated boxes cannot be trained on. Export their bounds as COCO, VOC or YOLO.",
    "GeoJSON": "Paint the shapes as PNG masks.",
    "Excel": "Save the sheet as CSV.",
    "MATLAB": "Save the arrays as .npz, or the labels as CSV.",
    "pickle": "A pickle can run code, so it is never opened. Save the arrays as .npz.",
    "DICOM": "Save the slices as 16-bit PNG or TIFF.",
    "NIfTI": "Volumes cannot be trained on. Save the slices as 16-bit PNG or TIFF.",
    "video": "Save the frames as images.",
    "archive": "Unpack it.",
}
_BY_SUFFIX = {
    suffix: kind
    for kind, suffixes in {
        CLUTTER: "md rst py pyc ipynb sh bat m r c cpp h js css html htm pdf doc docx pptx tex bib log bak tmp cache "
        "cfg conf config ini toml pbtxt lock url lnk db ico svg ttf dvc md5 sha256 pt pth weights onnx pb tflite keras",
        TABLE: "csv tsv jsonl",
        "HDF5": "h5 hdf5 hdf he5",
        "NumPy": "npy npz",
        "Parquet": "parquet",
        "GeoJSON": "geojson",
        "Excel": "xls xlsx ods",
        "MATLAB": "mat",
        "pickle": "pkl pickle p",
        "DICOM": "dcm dicom",
        "NIfTI": "nii",
        "video": "mp4 avi mov mkv webm",
        "archive": "zip tar tgz rar 7z",
    }.items()
    for suffix in suffixes.split()
}
_CLUTTER_NAMES = re.compile(
    r"(read_?me|licen[sc]e|copying|notice|citation|changelog|requirements|attribution|makefile|dockerfile|"
    r"events\.out\.tfevents|dataset[_-](infos?|metadata|dict)\.json|(features|notes|state)\.json|default\.txt|.*submission)"
)
_NUMBER = r"[-+]?[\d.,]+(?:e[-+]?\d+)?"
_BY_CONTENT = {
    ".xml": {"CVAT XML": r"<annotations\b[\s\S]*<(image|track) ", "VOC": r"(?i)<(\w+:)?(annotation\b|bndbox\b)"},
    ".json": {
        "Label Studio": r'"(from_name|rectanglelabels|polygonlabels|annotation_id)"',
        "VIA": r'"(_via_\w+|shape_attributes|file_attributes)"',
        "LabelMe": r'"(shapes|imagePath|imageData)"',
        "CreateML": r'\A\s*\[[\s\S]*"coordinates"',
        "Supervisely": r'"classTitle"',
        "COCO": r'\A\s*\{[\s\S]*"(images|annotations|categories|licenses)"\s*:\s*\[',
    },
    ".txt": {
        "YOLO": rf"\A(\s*#.*\n)*\s*\d+(\.0*)?([ \t,;]+{_NUMBER}){{4}}",
        "YOLO Keras": r"(?i)\A\s*\S[^\n]*\.(png|jpe?g|bmp) +([\d.]+,){4}\d+\s",
        "KITTI": rf"\A\s*\S+( +{_NUMBER}){{14}}",
        TABLE: r"(?i)\A\s*[^\n,;\t]+\.(png|jpe?g|bmp|tiff?|webp)[ \t,]+[^\s,]+[ \t]*\n",
        "DOTA": rf"(?m)^({_NUMBER} ){{8}}[A-Za-z]",
    },
    ".yaml": {"Bosch": r"\A(?=[\s\S]*\bboxes\b)(?=[\s\S]*\bpath\b)", "YOLO": r"(?m)^(names|nc)\s*:"},
    ".data": {"YOLO": r"(?m)^\s*(names|train)\s*="},
}
_LIST_WORDS = {"list", "set", "split", "file", "files", "id", "ids", "image", "images", "img", "names", "data", "all"}


def is_image(path: Path | str) -> bool:
    return str(path).lower().endswith(IMAGE_SUFFIXES)


def is_split_list(path: Path) -> bool:
    """As `train.txt` or `val_list.txt`. `cat_train.txt` and `train_fold1.txt` are about something else."""
    words = re.findall(r"[a-z]+|\d+", re.sub(r"(?<=[a-z])list", " list", path.stem.lower()))
    own = [word for word in words if word not in _LIST_WORDS]
    return path.suffix.lower() in (".txt", ".list", ".lst") and len(own) == 1 and split_named(own[0]) is not None


def kind_of(path: Path) -> str:
    """A format's name, or the suffix of a file that is nothing known."""
    name = path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix.replace(".yml", ".yaml")
    if is_image(name):
        return IMAGE
    if _CLUTTER_NAMES.match(name):
        return CLUTTER
    if suffix[1:] in _BY_SUFFIX:
        return _BY_SUFFIX[suffix[1:]]
    if re.search(r"idx\d.ubyte(\.gz)?$", name):
        return "idx"
    if not path.is_file() or not path.stat().st_size:
        return CLUTTER
    if suffix not in _BY_CONTENT:
        return "TFRecord" if is_tfrecord(path) else suffix or "unknown"
    start = read_start(path)
    kind = next((kind for kind, pattern in _BY_CONTENT[suffix].items() if re.search(pattern, start)), None)
    return kind or (LIST if is_split_list(path) else suffix)
