"""Where records come from. Each class here is a `_target_` for `data`."""

from framework.sources.base import Contents, Record, Source
from framework.sources.bosch import Bosch
from framework.sources.coco import Coco
from framework.sources.demo import Demo
from framework.sources.hdf5 import Hdf5
from framework.sources.idx import Idx
from framework.sources.image_folder import ImageFolder
from framework.sources.kitti import Kitti
from framework.sources.label_studio import LabelStudio
from framework.sources.labelme import LabelMe
from framework.sources.mixture import Mixture
from framework.sources.numpy_files import Numpy
from framework.sources.pairs.source import PairedFolders
from framework.sources.recognition import AutoDetect
from framework.sources.tables.csv import Csv, HuggingFace, Parquet
from framework.sources.tfrecords.general import Tfrecord
from framework.sources.tfrecords.od import OdTfrecord
from framework.sources.via import Via
from framework.sources.voc import Voc
from framework.sources.yolo.source import Yolo

__all__ = [
    "AutoDetect",
    "Bosch",
    "Coco",
    "Contents",
    "Csv",
    "Demo",
    "Hdf5",
    "HuggingFace",
    "Idx",
    "ImageFolder",
    "Kitti",
    "LabelMe",
    "LabelStudio",
    "Mixture",
    "Numpy",
    "OdTfrecord",
    "PairedFolders",
    "Parquet",
    "Record",
    "Source",
    "Tfrecord",
    "Via",
    "Voc",
    "Yolo",
]
