"""What kind of thing a file is, from its name and its first bytes. Every format's signature is in `FORMATS`."""

import dataclasses
import re
from pathlib import Path
from typing import Final, Literal

from framework.io.paths import IMAGE_SUFFIXES
from framework.io.text import read_start
from framework.io.tfrecord_frames import is_tfrecord
from framework.sources.layout import vocabulary
from framework.sources.layout.split_words import split_named

IMAGE, CLUTTER, LIST, TABLE = "image", "clutter", "split list", "table"


@dataclasses.dataclass(frozen=True)
class Format:
    name: str
    suffixes: str
    signature: str = ""  # a pattern in the file's first bytes, where the suffix is not enough
    holds: Literal["one image's labels", "many images' labels", "anything", "pictures"] = "anything"
    advice: str = ""  # given for a format that no source reads


_ONE: Final = "one image's labels"
_MANY: Final = "many images' labels"
_NUMBER = r"[-+]?[\d.,]+(?:e[-+]?\d+)?"
_EXPORT = "Export it as COCO, VOC or YOLO."
# The first that fits a file is its format.
FORMATS = (
    Format("CVAT XML", "xml", r"<annotations\b[\s\S]*<(image|track|meta)\b", _MANY),
    Format("VOC", "xml", r"(?i)<(\w+:)?(annotation\b|bndbox\b)", _ONE),
    Format("Label Studio", "json", r'"(from_name|rectanglelabels|polygonlabels|brushlabels|annotation_id)"', _MANY),
    Format("Label Studio", "json", r'"(was_cancelled|model_version)": [^,]*, "result": \[\]', _MANY),  # empty tasks
    Format("VIA", "json", r'"(_via_\w+|shape_attributes|file_attributes)"', _MANY),
    Format("LabelMe", "json", r'"(shapes|imagePath|imageData)"', _ONE),
    Format("CreateML", "json", r'\A\s*\[[\s\S]*"coordinates"', _MANY, _EXPORT),
    Format("Supervisely", "json", r'"classTitle"', _ONE, _EXPORT),
    Format("COCO", "json", r'\A\s*\{[\s\S]*"(images|annotations|categories|licenses)"\s*:\s*\[', _MANY),
    Format("DOTA", "txt", rf"\Aimagesource:|(?m:^)({_NUMBER}[ \t]+){{8}}(?!(?i:nan|inf)\b)[^\W\d]", _ONE),
    Format("corners-then-class text", "txt", r"\A(\s*\d{2,}([ ,]+\d+){3}[ ,]+\d\b)+\s*\Z", _ONE, _EXPORT),
    Format("YOLO", "txt", rf"\A(\s*#.*\n)*\s*\d+(\.0*)?([ \t,;]+{_NUMBER}){{4}}", _ONE),
    Format("YOLO Keras", "txt", r"(?i)\A\s*\S[^\n]*\.(png|jpe?g|bmp) +([\d.]+,){4}\d+\s", _MANY, _EXPORT),
    Format("KITTI", "txt", rf"\A\s*\S+( +{_NUMBER}){{14}}", _ONE),
    Format(TABLE, "txt", r"(?i)\A\s*[^\n,;\t]+\.(png|jpe?g|bmp|tiff?|webp)[ \t,]+[^\s,]+[ \t]*\n", _MANY),
    Format("Bosch", "yaml yml", r"\A(?=[\s\S]*\bboxes\b)(?=[\s\S]*\bpath\b)"),
    Format("YOLO", "yaml yml", r"(?m)^(names|nc)\s*:", _ONE),
    Format("YOLO", "data", r"(?m)^\s*(names|train)\s*=", _ONE),
    Format("DeepLabCut", "csv", r"\Ascorer[,;].*\n(individuals[,;].*\n)?bodyparts[,;]", _MANY),
    Format(TABLE, "csv tsv jsonl", holds=_MANY),
    Format("HDF5", "h5 hdf5 hdf he5"),
    Format("NumPy", "npy npz"),
    Format("Parquet", "parquet"),
    Format("GeoJSON", "geojson", advice="Paint the shapes as PNG masks."),
    Format("Excel", "xls xlsx ods", advice="Save the sheet as CSV."),
    Format("MATLAB", "mat", advice="Save the arrays as .npz, masks as PNG, or the labels as CSV."),
    Format("pickle", "pkl pickle p", advice="A pickle can run code, so it is never opened. Save the arrays as .npz."),
    Format("DICOM", "dcm dicom", holds="pictures", advice="Save the slices as 16-bit PNG or TIFF."),
    Format("NIfTI", "nii", holds="pictures", advice="Volumes cannot be trained on. Save the slices as PNG or TIFF."),
    Format("video", "mp4 avi mov mkv webm", holds="pictures", advice="Save the frames as images."),
    Format("archive", "zip tar tgz rar 7z", holds="pictures", advice="Unpack it."),
    Format(
        CLUTTER,
        "md rst py pyc ipynb sh bat m r c cpp h js css html htm pdf doc docx pptx tex bib log bak tmp cache "
        "cfg conf config ini toml pbtxt lock url lnk db ico svg ttf dvc md5 sha256 pt pth weights onnx pb tflite keras",
    ),
)
UNSUPPORTED = {known.name: known for known in FORMATS if known.advice}
PER_IMAGE = {known.name for known in FORMATS if known.holds == _ONE}
PER_SET = {known.name for known in FORMATS if known.holds == _MANY}
_BY_SUFFIX = {
    f".{suffix}": [known for known in FORMATS if suffix in known.suffixes.split()]
    for suffix in " ".join(known.suffixes for known in FORMATS).split()
}
_CLUTTER_NAMES = re.compile(
    r"(read_?me|licen[sc]e|copying|notice|citation|changelog|requirements|attribution|makefile|dockerfile|"
    r"model-labelled\.txt|"
    r"events\.out\.tfevents|dataset[_-](infos?|metadata|dict)\.json|(features|notes|state)\.json|default\.txt|.*submission)"
)


def is_image(path: Path | str) -> bool:
    return str(path).lower().endswith(IMAGE_SUFFIXES)


def is_split_list(path: Path) -> bool:
    """As `train.txt` or `val_list.txt`. `cat_train.txt` and `train_fold1.txt` are about something else."""
    if path.suffix.lower() not in (".txt", ".list", ".lst") or re.search(r"\d", path.stem):
        return False
    words = vocabulary.words_of(path.stem.replace("list", " list"))
    others = [word for word in words if not vocabulary.is_among(word, vocabulary.LIST)]
    return len(others) == 1 and split_named(others[0]) is not None


def is_unknown(kind: str) -> bool:
    return kind.startswith(".") or kind == "unknown"


def kind_of(path: Path) -> str:
    """A format's name, or the suffix of a file that is nothing known."""
    name = path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix.replace(".yml", ".yaml")
    formats = _BY_SUFFIX.get(suffix, [])
    if is_image(name):
        return IMAGE
    if _CLUTTER_NAMES.match(name):
        return CLUTTER
    if re.search(r"idx\d.ubyte(\.gz)?$", name):
        return "idx"
    has_content = path.is_file() and path.stat().st_size > 0
    start = read_start(path) if has_content and any(known.signature for known in formats) else ""
    for known in formats:
        if re.search(known.signature, start):
            return known.name
    if not has_content:
        return CLUTTER
    if not formats and is_tfrecord(path):
        return "TFRecord"
    if is_split_list(path):
        return LIST
    return suffix or "unknown"
