"""Where records come from. Each class here is a `_target_` for `data`."""

from framework.sources.base import Contents, Record, Source
from framework.sources.bosch import Bosch
from framework.sources.coco import Coco
from framework.sources.csv_tables import Csv
from framework.sources.demo import Demo
from framework.sources.hdf5 import Hdf5
from framework.sources.image_folder import ImageFolder
from framework.sources.numpy_files import Numpy
from framework.sources.paired_folders import PairedFolders
from framework.sources.tfrecords.general import Tfrecord
from framework.sources.tfrecords.od import OdTfrecord
from framework.sources.voc import Voc
from framework.sources.yolo import Yolo

__all__ = [
    "Bosch",
    "Coco",
    "Contents",
    "Csv",
    "Demo",
    "Hdf5",
    "ImageFolder",
    "Numpy",
    "OdTfrecord",
    "PairedFolders",
    "Record",
    "Source",
    "Tfrecord",
    "Voc",
    "Yolo",
]
