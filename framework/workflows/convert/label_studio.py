"""Label Studio's tasks, and the labelling interface that shows them."""

import json
import urllib.parse
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from framework.sources.drafts import MARK
from framework.sources.formats.brushes import brush_of
from framework.sources.formats.label_studio import CONFIG
from framework.workflows.convert.items import Item, Items
from framework.workflows.convert.writers import write_file

_LOCAL_FILES = "/data/local-files/?d="  # the server's address for its document root
_POINT_WIDTH = 0.5  # percent of the image
_SKEW = 1.0  # pixels by which four corners may differ from a rectangle


class _Result(NamedTuple):
    control: str  # the tag in the config. In lower case, it is also the control's name and the result's type
    labels: list[str]
    value: dict[str, Any]
    ids: dict[str, str]


def write_label_studio(folder: Path, items: Iterable[Item], about: Items) -> None:
    """Drafts are predictions, which become annotations as a person submits them."""
    tasks, controls = defaultdict[str, list[dict[str, Any]]](list), {_main_control(about)}
    for item in items:
        path, results = f"images/{item.split}/{item.file_name}", list(_results(item, about))
        write_file(folder / path, item.files[0][1])
        controls.update(result.control for result in results)
        data = {"image": _LOCAL_FILES + urllib.parse.quote(path)}
        if item.group:
            data["group"] = item.group
        stated = [_stated(result, item) for result in results]
        if item.model_labelled:
            tasks[item.split].append({"data": data, "predictions": [{"model_version": MARK, "result": stated}]})
        else:
            tasks[item.split].append({"data": data, "annotations": [{"was_cancelled": False, "result": stated}]})
    for split, listed in tasks.items():
        write_file(folder / f"tasks_{split}.json", json.dumps(listed))
    write_file(folder / CONFIG, _config(controls, about))


def _main_control(about: Items) -> str:
    return "RectangleLabels" if about.index.contents.task == "detection" else "Choices"


def _config(controls: set[str], about: Items) -> str:
    index, view = about.index, ElementTree.Element("View")
    ElementTree.SubElement(view, "Image", name="image", value="$image", zoom="true")
    options = dict.fromkeys(sorted(controls - {"KeyPointLabels"}), index.classes.names)
    if about.main_shape == "keypoints":
        options["KeyPointLabels"] = index.keypoints.names
    for tag, names in options.items():
        control = ElementTree.SubElement(view, tag, name=tag.lower(), toName="image")
        if index.contents.task == "multilabel":
            control.set("choice", "multiple")
        for name in names:
            ElementTree.SubElement(control, "Choice" if tag == "Choices" else "Label", value=name)
    ElementTree.indent(view)
    return ElementTree.tostring(view, "unicode") + "\n"


def _stated(result: _Result, item: Item) -> dict[str, Any]:
    kind = result.control.lower()
    stated: dict[str, Any] = {"from_name": kind, "to_name": "image", "type": kind, **result.ids}
    if result.control != "Choices":
        stated |= {"original_width": item.width, "original_height": item.height, "image_rotation": 0}
    return stated | {"value": {kind: result.labels, **result.value}}


def _results(item: Item, about: Items) -> Iterator[_Result]:
    names, objects = about.index.classes.names, item.objects
    if choices := [names[number] for number in (item.label, *item.tags) if number >= 0]:
        yield _Result("Choices", choices, {}, {})
    for row in np.flatnonzero(objects.kept).tolist():
        control, value = _region(item, row, about.main_shape)
        yield _Result(control, [names[objects.classes[row]]], value, {"id": f"object{row}"})
        if about.main_shape != "keypoints":
            continue
        for point in np.flatnonzero(objects.keypoints[row][:, 2] > 0).tolist():
            x, y = _percent(objects.keypoints[row][point, :2], item)
            ids = {"id": f"object{row}point{point}", "parentID": f"object{row}"}
            name = about.index.keypoints.names[point]
            yield _Result("KeyPointLabels", [name], {"x": x, "y": y, "width": _POINT_WIDTH}, ids)


def _region(item: Item, row: int, shape: str | None) -> tuple[str, dict[str, Any]]:
    objects = item.objects
    parts = [points for points in objects.polygons(row) if len(points) > 2]
    if shape == "outlines" and (objects.runs(row) or len(parts) > 1):
        return "BrushLabels", {"format": "rle", "rle": brush_of(objects.mask(row, item.height, item.width))}
    if shape == "outlines" and parts:
        return "PolygonLabels", {"points": _percent(parts[0], item)}
    is_rotated = shape == "corners" and len(objects.corners[row])
    corners = objects.corners[row].astype(float) if is_rotated else objects.upright_corners(row)
    if not (options := list(_rectangles(corners, item))):
        return "PolygonLabels", {"points": _percent(corners, item)}
    return "RectangleLabels", min(options, key=_is_out_of_bounds)


def _rectangles(corners: np.ndarray, item: Item) -> Iterator[dict[str, float]]:
    """A rectangle turns clockwise about its first corner, which may be any. There is none for another shape."""
    points = corners[:, 0] + 1j * corners[:, 1]
    for start in range(4):
        first, second, third, fourth = np.roll(points, -start)
        if ((fourth - first) * np.conj(second - first)).imag < 0:
            second, fourth = fourth, second
        angle, across, down = np.angle(second - first), abs(second - first), abs(fourth - first)
        expected = first + np.exp(1j * angle) * np.array([across + 1j * down, 1j * down])
        if np.abs(expected - [third, fourth]).max() <= _SKEW:
            (x, y), (width, height) = _percent(np.array([[first.real, first.imag], [across, down]]), item)
            rotation = round(float(np.degrees(angle)), 6) % 360
            yield {"x": x, "y": y, "width": width, "height": height, "rotation": rotation}


def _is_out_of_bounds(rectangle: dict[str, float]) -> bool:
    """Label Studio refuses a prediction with a percentage over 100."""
    return not all(0 <= rectangle[key] <= 100 for key in ("x", "y", "width", "height"))


def _percent(places: np.ndarray, item: Item) -> Any:
    return (100 * places.astype(float) / [item.width, item.height]).round(6).tolist()
