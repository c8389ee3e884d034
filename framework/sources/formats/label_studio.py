"""Label Studio's JSON and JSON-MIN exports."""

import dataclasses
import functools
import itertools
import re
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

from framework.core.boxes import BoxUnits
from framework.core.capabilities import Capability, declares
from framework.core.errors import DataError
from framework.core.keypoints import KeypointLayout
from framework.io import coco_masks
from framework.io.paths import natural_order, walk
from framework.io.text import number, read_json_labels, read_xml, whole_number
from framework.sources.base import Contents, Record
from framework.sources.drafts import MARK
from framework.sources.formats.brushes import brush_mask
from framework.sources.formats.label_files import LabelFileSource
from framework.sources.formats.outlines import (
    AngledSource,
    OutlineSource,
    Shape,
    ellipse,
    labels_of,
    rectangle,
    rotated,
)
from framework.sources.formats.sidecars import MALFORMED, why_malformed
from framework.sources.layout.file_kinds import is_image, kind_of
from framework.sources.layout.files_by_stem import FilesByStem
from framework.sources.layout.groups import groups_in
from framework.sources.layout.guesses import guess, question
from framework.sources.ledger import Code

CONFIG = "label_config.xml"  # the project's labelling interface, which lists the classes and keypoints in order
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")
_SHAPES = ("rectanglelabels", "polygonlabels", "ellipselabels", "brushlabels")
_POINT = "keypointlabels"
_HARMLESS = ("choices", "textarea", "rating", "relation")  # results that change no region
_ABOUT_ANNOTATION = ("annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement")  # in JSON-MIN


@declares(Capability.CACHEABLE_SETTINGS)
@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelStudio(OutlineSource, AngledSource, LabelFileSource):
    """Rectangles, polygons, ellipses and brush masks, with the keypoints nested in them, or else choices as classes.
    A task's latest annotation counts."""

    box_units: BoxUnits = "fractions"
    control: str = "auto"
    """The name of the Choices control that holds the class. `auto` needs no task to have answered two."""

    def is_container(self, path: Path) -> bool:
        return kind_of(path) == "Label Studio"

    def contents(self) -> Contents:
        return Contents(self._kind, classes=self._classes, keypoints=self._layout)

    def records(self) -> Iterator[Record]:
        self.ledger.use(*walk(self.folder / CONFIG))
        return self.records_by_file(self._read, self.files())

    def watched(self) -> list[Path]:
        return [*super().watched(), *walk(self.folder / CONFIG)]

    @functools.cached_property
    def _config(self) -> Element:
        return read_xml(self.folder / CONFIG) if (self.folder / CONFIG).is_file() else Element("view")

    @functools.cached_property
    def _all_results(self) -> list[list[dict[str, Any]]]:
        try:
            return [self._results(task) or [] for path in self.files() for task in _tasks(path)]
        except MALFORMED:
            return []  # each such task is named when it is read

    def _names(self, *kinds: str) -> tuple[list[str], list[str]]:
        """The labels that the config offers for results of these kinds, and those that the results have."""
        controls = [control for kind in kinds for control in self._config.iter(kind)]
        offered = [option.get("alias") or option.get("value") for control in controls for option in control]
        lists = (result.get(kind) for results in self._all_results for result in results for kind in kinds)
        return list(filter(None, offered)), [str(name) for names in lists if isinstance(names, list) for name in names]

    @functools.cached_property
    def _classes(self) -> tuple[str, ...]:
        if self._kind != "detection" and len(list(self._config.iter("choices"))) != 1:
            return ()
        offered, used = self._names(*_SHAPES) if self._kind == "detection" else self._names("choices")
        return tuple(dict.fromkeys(offered + used)) if offered else ()

    @functools.cached_property
    def _layout(self) -> KeypointLayout:
        offered, used = self._names(_POINT)
        return KeypointLayout.named(dict.fromkeys(offered + sorted(used, key=natural_order)))

    @functools.cached_property
    def _kind(self) -> str:
        tasks, modes = self._all_results, [control.get("choice") for control in self._config.iter("choices")]
        answers = [[result for result in results if "choices" in result] for results in tasks]
        if any(key in result for results in tasks for result in results for key in _SHAPES):
            return "detection"
        controls = sorted({str(result.get("from_name")) for results in answers for result in results})
        if self.control not in ("auto", *controls):
            raise question("data.control", controls, f"which control is meant by {self.control}")
        chosen = [list(filter(self._is_chosen, results)) for results in answers]
        if modes == ["multiple"] or any(len(result["choices"]) > 1 for results in chosen for result in results):
            return "multilabel"
        if any(len({result.get("from_name") for result in results}) > 1 for results in chosen):
            raise question("data.control", controls, "which Choices control holds the class")
        return "classification" if controls else "detection"

    @functools.cached_property
    def _control(self) -> str:
        rows = (_data(task) for path in self.files() for task in _tasks(path))
        if self.control == "auto" and any({"choice", "annotation_id"} <= set(row) for row in rows):
            return guess("data.control", "choice", "that is the usual name, and JSON-MIN does not say a result's type")
        return self.control

    def _is_chosen(self, result: dict[str, Any]) -> bool:
        return "choices" in result and self._control in ("auto", result.get("from_name"))

    def _read(self, path: Path, split: str) -> Iterator[Record]:
        tasks = _tasks(path)
        names = list(map(_image_name, tasks))
        finder = self.finder(path, [spelling for name in names for spelling in _spellings(name)])
        anywhere = FilesByStem([self.folder])
        for row, (task, name) in enumerate(zip(tasks, names, strict=True)):
            options = [finder.find(spelling) for spelling in _spellings(name)]
            options += filter(None, (anywhere.of(path.with_name(option.name or "_")) for option in list(options)))
            image = next(filter(Path.is_file, options), options[0])
            try:
                results = self._results(task)
                if results is None:
                    self.ledger.remark("label_detail_unread", "tasks without an annotation are left out", image.name)
                    continue
                if len(task.get("annotations", ())) > 1:
                    self.ledger.remark("label_detail_unread", "only a task's latest annotation is read", image.name)
                labels, related = self._labels(results, image.name), groups_in(_data(task), self.group_by)
                labels["model_labelled"] = not _annotations(task)
                yield Record(self.name_of(image), split, (str(image),), related=related, **labels)
            except MALFORMED as error:
                yield Record(f"{self.name_of(path)}#{row}", split, problem=why_malformed(error))

    def _labels(self, results: list[dict[str, Any]], image: str) -> dict[str, Any]:
        drawn = [result for result in results if any(key in result for key in _SHAPES)]
        read = drawn if self._kind == "detection" else list(filter(self._is_chosen, results))
        points = _points_by_parent(results, {result.get("id") for result in drawn} - {None})
        used = set(map(id, itertools.chain(read, *points.values())))
        for result in results:
            if id(result) not in used:
                keys = (key for key in result if key.endswith("labels") or key in _HARMLESS)
                kind = result.get("type") or next(keys, "other")
                code: Code = "label_detail_unread" if kind in _HARMLESS else "label_unsupported"
                self.ledger.remark(code, f"Label Studio's {kind} results are not read", image)
        if self._kind != "detection":
            choices = [choice for result in read for choice in result["choices"]]
            if self._kind == "classification" and len(choices) > 1:
                raise ValueError(f"it has several choices: {choices}")
            return {"tags": choices} if self._kind == "multilabel" else {"label": choices[0] if choices else None}
        sizes = [_size(result) for result in drawn if "original_width" in result]
        shapes = (self._posed(_shape(one, self.in_degrees), points.get(one.get("id"), [])) for one in drawn)
        return {"size": sizes[0] if sizes else None, **labels_of(shapes)}

    def _posed(self, shape: Shape, points: list[dict[str, Any]]) -> Shape:
        named = {str(one[_POINT][0]): (number(one["x"]) / 100, number(one["y"]) / 100, 2) for one in points}
        if len(named) < len(points):
            raise ValueError(f"a {shape.label} has one keypoint twice")
        return dataclasses.replace(shape, keypoints=self._layout.placed(named)) if named else shape

    def _results(self, task: dict[str, Any]) -> list[dict[str, Any]] | None:
        """Those of the latest annotation, or else of our own draft, each with its value's keys at the top."""
        done = _annotations(task) or _drafts(task)
        if not done:
            return None
        latest = max(reversed(done), key=lambda one: str(one.get("updated_at", "")))
        if "annotation_id" in latest and "result" not in latest:
            return list(_min_results(latest, self.control))
        return [result | result.get("value", {}) for result in latest["result"]]


def _annotations(task: dict[str, Any]) -> list[dict[str, Any]]:
    return [one for one in task.get("annotations") or task.get("completions") or [] if not one.get("was_cancelled")]


def _drafts(task: dict[str, Any]) -> list[dict[str, Any]]:
    """The predictions that Interlock wrote. A task that a person skipped has none."""
    predictions = [] if task.get("annotations") else task.get("predictions") or []
    return [one for one in predictions if isinstance(one, dict) and one.get("model_version") == MARK]


def _points_by_parent(results: list[dict[str, Any]], parents: set[Any]) -> dict[Any, list[dict[str, Any]]]:
    points: dict[Any, list[dict[str, Any]]] = {}
    for result in results:
        if _POINT in result and result.get("parentID") in parents:
            points.setdefault(result["parentID"], []).append(result)
    return points


def _tasks(path: Path) -> list[dict[str, Any]]:
    tasks = read_json_labels(path)
    if not (isinstance(tasks, list) and all(isinstance(task, dict) for task in tasks)):
        raise DataError(f"{path} is not a list of Label Studio tasks.", "Export the project again as JSON.")
    merged: dict[object, dict[str, Any]] = {}
    for row, task in enumerate(tasks):
        if "data" in task or "annotation_id" not in task:
            merged[row] = task
        else:  # JSON-MIN has a row for each annotation
            key = str(task.get("id")), _image_name(task)
            merged.setdefault(key, {"data": task, "annotations": []})["annotations"].append(task)
    return list(merged.values())


def _data(task: dict[str, Any]) -> dict[str, Any]:
    return task["data"] if isinstance(task.get("data"), dict) else task


def _image_name(task: dict[str, Any]) -> str:
    texts = (urllib.parse.unquote(value) for value in _data(task).values() if isinstance(value, str))
    return next((text.rpartition("?d=")[2] for text in texts if is_image(text)), "")


def _spellings(name: str) -> list[str]:
    """Uploading puts eight hex digits before a name, which the user's own copy lacks."""
    base = name.replace("\\", "/").rpartition("/")[2]
    return list(dict.fromkeys([name, base, _UPLOAD_PREFIX.sub("", base)]))


def _min_results(row: dict[str, Any], control: str) -> Iterator[dict[str, Any]]:
    """JSON-MIN has the task's data, its `id`, and then each result under its control's name. A choice is text."""
    after_id = list(itertools.dropwhile("id".__ne__, row))[1:]
    for name, value in row.items():
        if isinstance(value, list):
            yield from (item for item in value if isinstance(item, dict))
        elif name in (*after_id, "choice", control) and name not in _ABOUT_ANNOTATION:
            if isinstance(value, dict) and "choices" in value:
                yield value | {"from_name": name}
            elif isinstance(value, str) and value and not is_image(value):
                yield {"from_name": name, "choices": [value]}


def _size(result: dict[str, Any]) -> tuple[int, int]:
    return whole_number(result["original_height"]), whole_number(result["original_width"])


def _shape(result: dict[str, Any], in_degrees: Callable[[float], float]) -> Shape:
    """The file has percentages, and turns a shape in pixels."""
    kind = next(key for key in _SHAPES if key in result)
    label, angle = str(result[kind][0]), number(result.get("rotation") or 0)
    if kind == "polygonlabels":
        return Shape.polygon(label, [number(value) / 100 for point in result["points"] for value in point])
    if kind == "brushlabels":
        size = _size(result)
        runs = coco_masks.of_patch(brush_mask(result["rle"], *size), 0, 0, *size)
        return Shape(label, _as_fractions(coco_masks.bounds_of(runs), size), runs)
    sides = ("radiusX", "radiusY") if kind == "ellipselabels" else ("width", "height")
    x, y, width, height = (number(result[key]) / 100 for key in ("x", "y", *sides))
    if kind == "rectanglelabels" and not angle:
        return Shape(label, [x, y, x + width, y + height])
    size = rows, columns = _size(result)
    x, y, width, height = x * columns, y * rows, width * columns, height * rows
    if kind == "ellipselabels":
        return Shape.polygon(label, _as_fractions(ellipse(x, y, (width, height), in_degrees(angle)), size))
    corners = rotated(rectangle(x, y, width, height), in_degrees(angle), x, y)  # about its first corner
    return Shape.rotated_box(label, _as_fractions(corners, size), angle)


def _as_fractions(points: Sequence[float], size: tuple[int, int]) -> list[float]:
    if not all(size):
        raise ValueError("its image has no size")
    return [value / side for value, side in zip(points, itertools.cycle(size[::-1]))]
