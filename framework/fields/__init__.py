"""Kinds of label. Each knows how it is read, moved, mixed, checked, packed and drawn, so nothing else has to."""

from framework.fields.base import Field, Mix, Move, Rule
from framework.fields.boxes import Boxes
from framework.fields.instances import Instances
from framework.fields.lookup import fields_of
from framework.fields.painting import colour_of
from framework.fields.planes import ImageTarget, Mask, Plane
from framework.fields.shapes import Shapes
from framework.fields.vectors import ClassLabel, Numbers, Tags

__all__ = [
    "Boxes",
    "ClassLabel",
    "Field",
    "ImageTarget",
    "Instances",
    "Mask",
    "Mix",
    "Move",
    "Numbers",
    "Plane",
    "Rule",
    "Shapes",
    "Tags",
    "colour_of",
    "fields_of",
]
