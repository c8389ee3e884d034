"""A command in the words of another tool is refused, with the same command in ours."""

import dataclasses
import itertools
import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from framework.cli.syntax import Syntax
from framework.config.catalog import known_settings
from framework.config.overrides import key_of, variables_set_by
from framework.config.registration import CONF
from framework.core.errors import ConfigError
from framework.core.schema import settings_of
from framework.io.paths import expanded
from framework.models.backbones.catalog import NAMED
from framework.plan.plan import KEYS, SECTIONS
from framework.workflows.inspection.suggestion import USUAL_WEIGHTS, recipe_here

COMMAND_FOR = {"val": "evaluate", "eval": "evaluate", "test": "evaluate", "detect": "predict", "infer": "predict"}

# A setting's own last name needs no entry: `patience` is found as `train.patience`.
_SYNONYMS = {
    "train.epochs": ("epoch", "num_epochs", "n_epochs", "max_epochs", "num_train_epochs"),
    "train.steps": ("max_steps", "num_steps", "num_train_steps", "iterations", "max_iter"),
    "train.batch_size": ("batch", "bs"),
    "train.accumulate": ("grad_accum_steps", "accumulate_grad_batches", "gradient_accumulation_steps"),
    "optimizer.learning_rate": ("lr", "lr0", "base_lr"),
    "optimizer.final_rate": ("lrf",),
    "optimizer.weight_decay": ("wd",),
    "optimizer": ("opt", "optim"),
    "input.size": ("imgsz", "img", "img_size", "image_size", "input_size", "resolution", "size"),
    "runtime.device": ("device", "gpu", "accelerator"),
    "data.root": ("dataset", "data_dir", "dataset_dir", "data_path", "data_root", "root"),
    "data.val_fraction": ("val_split", "validation_split"),
    "model.weights": ("weights", "checkpoint", "pretrain_weights"),
    "model": ("arch",),
    "model.postprocessor.nms_iou": ("iou", "iou_thres"),
    "--min-score": ("conf", "conf_thres", "threshold"),
    "--max-detections": ("max_det",),
    "--out": ("out", "output", "output_dir", "out_dir", "save_dir", "project", "name"),
}
_OURS_FOR = {synonym: ours for ours, synonyms in _SYNONYMS.items() for synonym in synonyms}
_NEEDLESS = ("workers", "num_workers", "exist_ok", "verbose", "plots", "save", "mode", "cos_lr")
_AUGMENTING = ("mosaic", "mixup", "fliplr", "flipud", "degrees", "translate", "scale", "hsv_h", "hsv_s", "hsv_v")
_YOLO_TASKS = {  # by the name of the task, with the end of its models' names and our recipe
    "segment": ("-seg", "instance_masks"),
    "pose": ("-pose", "keypoints"),
    "obb": ("-obb", "rotated_boxes"),
    "classify": ("-cls", "classifier"),
    "detect": ("", "ssd_mobilenet"),
}
_CONFIG_FLAGS = ("--config-dir", "-cd", "--config-path", "-cp")
_OF_STAGES = ("augment.", "validate.", "callbacks.")
_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


class _Typed(NamedTuple):
    words: list[str]
    name: str = ""  # empty unless it is KEY=VALUE, or a flag that the command lacks
    value: str = ""

    @property
    def is_flag(self) -> bool:
        return self.words[0].startswith("-")


class _Rewrite(NamedTuple):
    words: list[str]
    note: str = ""
    leads: bool = False  # it goes before the other arguments


def refuse_habits(syntax: Syntax, arguments: Sequence[str], typed_as: str = "") -> None:
    """`typed_as` is another tool's name for the command itself."""
    line = _Line(syntax, list(_grouped(syntax, arguments)))
    rewrites = [line.rewrite(typed) if typed.name else None for typed in line.typed]
    habits = [(" ".join(typed.words), new) for typed, new in zip(line.typed, rewrites, strict=True) if new]
    if not (habits or typed_as):
        return
    variables_set_by(arguments)  # so that a secret among them is not repeated
    foreign = ", ".join(filter(None, [typed_as, *(old for old, _ in habits)]))
    notes = [f"{old}: {new.note}" for old, new in habits if new.note]
    raise ConfigError(f"Interlock has other words for {foreign}.", *notes, "Type:", f"  {line.corrected(rewrites)}")


def _grouped(syntax: Syntax, arguments: Sequence[str]) -> Iterator[_Typed]:
    """Each flag with its values."""
    waiting, takes_paths = list(arguments), syntax.positionals != ("overrides",)
    while waiting:
        word = waiting.pop(0)
        head, equals, value = word.partition("=")
        name = head.lstrip("+-").replace("-", "_")
        if head in syntax.flags:
            taken = 0 if equals else syntax.flags[head].values
            yield _Typed([word, *waiting[:taken]])
            del waiting[:taken]
        elif equals and not (takes_paths and _exists(word)):
            yield _Typed([word], name, value)
        elif not takes_paths and _exists(word):
            yield _Typed([word], "dataset", word)
        elif not word.startswith("--"):
            yield _Typed([word])
        elif waiting and not re.match(r"--|-[a-z]|[+~]*[\w.]+=", waiting[0]):
            value = waiting.pop(0)
            yield _Typed([word, value], name, value)
        else:
            yield _Typed([word], name, "true")


@dataclasses.dataclass(frozen=True)
class _Line:
    syntax: Syntax
    typed: list[_Typed]

    def corrected(self, rewrites: Sequence[_Rewrite | None]) -> str:
        """Where two words would set one key, the user's own wins, and otherwise the first."""
        pairs = list(zip(self.typed, rewrites, strict=True))
        keys = {typed.name for typed, rewrite in pairs if not rewrite}
        words: list[str] = []
        for typed, rewrite in pairs:
            if not rewrite:
                words += typed.words
                continue
            fresh = [word for word in rewrite.words if "=" not in word or key_of(word) not in keys]
            keys |= {key_of(word) for word in fresh if "=" in word}
            words = fresh + words if rewrite.leads else words + fresh
        variables = [word for word in words if key_of(word) == _VISIBLE_GPUS]
        arguments = [word for word in words if word not in variables]
        return shlex.join([*variables, *self.syntax.program.split(), *arguments])

    def rewrite(self, typed: _Typed) -> _Rewrite | None:
        """None for what is right as it stands, and for what is no habit that we know."""
        name, value = _without_wrong_section(typed.name), typed.value
        if self._is_ours(name, value):
            key = "+recipe" if name == "recipe" else name
            return _Rewrite([f"{key}={value}"]) if typed.is_flag and self.syntax.takes_overrides else None
        name = _OURS_FOR.get(name, name)
        if name in _NEEDLESS or (name == "task" and value in _YOLO_TASKS and "run" in self.syntax.positionals):
            return _Rewrite([], "it is not needed.")
        rewrite = self._as_argument(name, value)
        if not rewrite and self.syntax.takes_overrides:
            rewrite = self._as_override(name, value)
        return rewrite

    def _is_ours(self, name: str, value: str) -> bool:
        """Whether it is for Hydra to judge: a key of the config, or a choice from a group, which may be the user's."""
        words = [part for typed in self.typed for word in typed.words for part in word.split("=", 1)]
        folders = [CONF, *(expanded(after) for flag, after in itertools.pairwise(words) if flag in _CONFIG_FLAGS)]
        if name in _FOR_GROUP:
            option = value.partition(",")[0].removesuffix(".yaml")  # the first of a sweep
            return value.startswith(("{", "$")) or any(_exists(f"{place}/{name}/{option}.yaml") for place in folders)
        return not name.isidentifier() or name in (*KEYS, "recipe") or any(_exists(place / name) for place in folders)

    def _as_argument(self, name: str, value: str) -> _Rewrite | None:
        """What this command takes as a flag, or by its place."""
        flags, positionals = self.syntax.flags, self.syntax.positionals
        if name in ("model", "model.weights", "run") and "run" in positionals:
            return _Rewrite([value], leads=True) if _exists(value) or "/" in value else None
        if name == "source" and "paths" in positionals:
            return _Rewrite([value])
        if name == "input.size" and "--size" in flags:
            return _Rewrite(["--size", *_height_and_width(value)])
        if name == "--out":
            return self._folder(value)
        flag = "--" + name.removeprefix("--").replace("_", "-")
        if flag not in flags:
            return None
        if flags[flag].values:
            return _Rewrite([flag, value])
        return _Rewrite([flag] if _is_on(value) else [])

    def _as_override(self, name: str, value: str) -> _Rewrite | None:
        if name in ("model", "model.weights") and "run" in self.syntax.positionals:
            return None  # a run has its model
        if name in _FOR_GROUP:
            return _FOR_GROUP[name](value)
        if name in _FOR_VALUE:
            return _FOR_VALUE[name](value)
        if name == "pretrained":
            is_implied = _is_on(value) and any(map(self._value_of, ("model", "weights")))
            return _Rewrite([] if is_implied else [f"model.weights={USUAL_WEIGHTS if _is_on(value) else 'null'}"])
        if name in _AUGMENTING:
            return _Rewrite([], "choose a preset such as augment=strong, or a stage from docs/augmentation.md")
        if name in _SYNONYMS and not name.startswith("--"):
            return _Rewrite([f"{name}={value}"])
        keys = [key for key in known_settings() if key.endswith(f".{name}") and not key.startswith(_OF_STAGES)]
        return _Rewrite([f"{keys[0]}={value}"]) if len(keys) == 1 else None

    def _folder(self, value: str) -> _Rewrite | None:
        project, name = self._value_of("project"), self._value_of("name")
        if project and name and value == project != name:
            return _Rewrite([])
        folder = f"{project or 'outputs'}/{name}" if name == value else value
        if "--out" in self.syntax.flags:
            return _Rewrite(["--out", folder])
        sweeps = any(typed.words[0] in ("-m", "--multirun") for typed in self.typed)
        key = "hydra.sweep.dir" if sweeps else "hydra.run.dir"
        return _Rewrite([f"{key}={folder}"]) if self.syntax.takes_overrides else None

    def _value_of(self, name: str) -> str | None:
        return next((typed.value for typed in self.typed if typed.name == name), None)


def _without_wrong_section(key: str) -> str:
    """As in `train.lr`. Sections with a `_target_` are left alone, since a user's own class may have any setting."""
    section, _, name = key.partition(".")
    is_misplaced = section == "trainer" or (section in SECTIONS and name not in settings_of(SECTIONS[section]))
    return name if is_misplaced and name in _OURS_FOR else key


def _exists(path: str | Path) -> bool:
    return os.path.exists(path)  # noqa: PTH110 (Path.exists raises for a word that is too long to be a name)


def _is_on(value: str) -> bool:
    return value.lower() not in ("false", "no", "off", "0")


def _height_and_width(value: str) -> list[str]:
    sides = re.split(r"\s*[,x]\s*", value.strip("[]() "))
    return sides * 2 if len(sides) == 1 else sides


def _size(value: str) -> _Rewrite:
    return _Rewrite([f"input.size=[{','.join(_height_and_width(value))}]"])


def _batch_size(value: str) -> _Rewrite:
    return _Rewrite([f"train.batch_size={'auto' if value == '-1' else value}"])


def _precision(value: str) -> _Rewrite:
    return _Rewrite([f"runtime.precision={'mixed_float16' if _is_on(value) else 'float32'}"])


def _device(value: str) -> _Rewrite:
    if value.lower() in ("cpu", "auto"):
        return _Rewrite([f"runtime.device={value.lower()}"])
    if value.lower() == "mps":
        return _Rewrite(["runtime.device=cpu"], "only NVIDIA's GPUs are used.")
    numbers = ",".join(re.findall(r"(?<![-\d])\d+", value))
    if numbers in ("", "0"):
        return _Rewrite(["runtime.device=gpu"])
    return _Rewrite([f"{_VISIBLE_GPUS}={numbers}", "runtime.device=gpu"])


def _root(value: str) -> _Rewrite:
    return _Rewrite(["data=auto", f"data.root={value}"])


def _data(value: str) -> _Rewrite | None:
    is_path = "/" in value or Path(value).suffix or _exists(value)
    return _root(value) if is_path else None


def _weights(value: str) -> _Rewrite:
    return _yolo_model(value) or _Rewrite([f"model.weights={value}"])


def _model(value: str) -> _Rewrite | None:
    if value in NAMED:
        note = f"that trains from scratch. To fine-tune, name weights instead, as in model.weights={USUAL_WEIGHTS}"
        return _Rewrite([f"model.backbone={value}"], note)
    is_weights = "/" in value or value == "imagenet" or _exists(value)
    return _weights(value) if is_weights else _yolo_model(value)


def _yolo_model(value: str) -> _Rewrite | None:
    path = Path(value)
    if not re.fullmatch(r"yolov?\d+\w*(-\w+)?(\.yaml)?|.*\.pt", path.name):
        return None
    recipe = next(recipe for ending, recipe in _YOLO_TASKS.values() if path.stem.endswith(ending))
    words = [f"+recipe={recipe_here(recipe)}"]
    if path.suffix != ".yaml":  # with that, YOLO trains from scratch
        words.append(f"model.weights={USUAL_WEIGHTS}")
    return _Rewrite(words, "YOLO's models do not load here, so this is one of ours for the same task.")


def _task(value: str) -> _Rewrite | None:
    return _Rewrite([f"+recipe={recipe_here(_YOLO_TASKS[value][1])}"]) if value in _YOLO_TASKS else None


def _optimizer(value: str) -> _Rewrite | None:
    name = {"adam": "adamw"}.get(value.lower(), value.lower())
    return _Rewrite([f"optimizer={name}"]) if name in known_settings()["optimizer.name"] else None


_FOR_GROUP = {"data": _data, "model": _model, "task": _task, "optimizer": _optimizer}
_FOR_VALUE = {
    "input.size": _size,
    "train.batch_size": _batch_size,
    "runtime.device": _device,
    "data.root": _root,
    "model.weights": _weights,
    "amp": _precision,
}
