"""`interlock import`."""

import posixpath
import re
import shlex
from pathlib import Path
from typing import Any

from framework.core.errors import ConfigError
from framework.core.shell import override
from framework.core.urls import is_remote, scheme_of
from framework.io.storage import write_text
from framework.io.textproto import read_textproto
from framework.plan.plan import Plan
from framework.runs.saved_config import dump_yaml, escaped
from framework.workflows.od_import.augmentation import import_augmentation
from framework.workflows.od_import.detector import import_input, import_model, import_task
from framework.workflows.od_import.node import Node
from framework.workflows.od_import.schedule import import_schedule


def import_config(file: Path, out: Path, overwrite: bool = False) -> str:
    if out.resolve().parent.name != "recipe" or not re.fullmatch(r"[\w.-]+\.yaml", out.name):
        raise ConfigError(
            f"Hydra would not find a recipe at {out}.",
            "It must be NAME.yaml in a folder named recipe, as in --out my/recipe/mine.yaml",
        )
    config, approximated = Node(read_textproto(file)), list[str]()
    architecture, ssd = config["model"].choice()
    if architecture != "ssd":
        problem = (
            f"describes a {architecture} model, and only ssd can be imported"
            if architecture
            else "has no model, so it is no pipeline config"
        )
        raise ConfigError(
            f"{file} {problem}.",
            "Its records can still be used: train +recipe=ssd_mobilenet data=od_tfrecord data.root=DIR",
        )
    framing = import_input(ssd, approximated)
    body = {
        "model": import_model(ssd, framing["size"], approximated),
        "task": import_task(ssd),
        "input": framing,
    }
    body |= import_schedule(config["train_config"], ssd, approximated)
    augment = import_augmentation(config["train_config"], approximated)
    data = _import_data(config, file.parent, approximated)
    _refuse_if_unusable(file, body, augment, data)

    home, name = out.parent.parent if out.parent.name == "recipe" else out.resolve().parents[1], out.stem
    notes = [
        "Approximated:",
        *(f"  {note}" for note in approximated),
        "Left out:",
        *(f"  {path}" for path in config.unread()),
    ]
    groups = {"model": "ssd", "task": "detection", "data": f"{name}_records", "augment": f"{name}_stages"}
    recipe = dump_yaml({"defaults": [{f"override /{group}": choice} for group, choice in groups.items()], **body})
    comments = "".join(f"# {' '.join(line.splitlines())}\n" for line in [f"Imported from {file.name}.", *notes])
    texts = {
        out: f"# @package _global_\n\n{recipe}\n{comments}",
        home / "data" / f"{name}_records.yaml": dump_yaml(escaped(data)),
        home / "augment" / f"{name}_stages.yaml": dump_yaml(augment),
    }
    for path, text in texts.items():
        if path.exists() and not overwrite and path.read_bytes() != text.encode():
            raise ConfigError(f"{path} exists already.", "Choose another --out, or add --force to replace it.")
    for path, text in texts.items():
        path.unlink(missing_ok=True)  # it is equal, or the user has said --force
        write_text(path, text)
    return "\n".join(
        [
            *notes,
            f"Wrote {', '.join(map(str, texts))}.",
            "Next:",
            f"  interlock check --config-dir {shlex.quote(str(home))} {override('+recipe', name)}",
        ]
    )


def _import_data(config: Node, beside: Path, notes: list[str]) -> dict[str, Any]:
    """The paths are only text here. Nothing is opened, so a `gs://` one is never contacted."""
    readers = {"train": config["train_input_reader"], "val": config["eval_input_reader"]}
    listed = {split: reader["tf_record_input_reader"].values("input_path", str) for split, reader in readers.items()}
    notes += [
        f"only the first input_path of {split} is kept: give a pattern in data.splits"
        for split, paths in listed.items()
        if len(paths) > 1
    ]
    paths = {split: re.sub(r"@\d+$", "-*", paths[0].replace("\\", "/")) for split, paths in listed.items() if paths}
    label_map = readers["train"].get("label_map_path", readers["val"].get("label_map_path", "")).replace("\\", "/")
    root = posixpath.dirname(next(iter(paths.values()), "")) or "."
    if "://" in root and not is_remote(root):
        notes.append(f"the records are not read from {root}: copy them here, and set data.root")

    def under_root(path: str) -> str:
        if scheme_of(path) != scheme_of(root):
            return path if scheme_of(path) else str((Path(path) if Path(path).exists() else beside / path).resolve())
        return posixpath.relpath(path, root) if posixpath.isabs(path) == posixpath.isabs(root) else path

    lies_beside = "://" not in root and not Path(root).exists() and (beside / root).exists()
    data: dict[str, Any] = {
        "_target_": "framework.sources.OdTfrecord",
        "root": str((beside / root).resolve()) if lies_beside else root,
    }
    splits = {
        split: under_root(path) for split, path in paths.items() if split == "train" or path != paths.get("train")
    }
    return data | {"range": [0, 255], "splits": splits, "label_map": under_root(label_map) if label_map else "auto"}


def _refuse_if_unusable(file: Path, body: dict[str, Any], augment: dict[str, Any], data: dict[str, Any]) -> None:
    targets = {"model": "framework.models.Ssd", "task": "framework.tasks.Detection"}
    config = body | {name: body[name] | {"_target_": target} for name, target in targets.items()}
    stages = {name: stage for name, stage in augment.items() if name != "rescale"}
    try:
        Plan.of(config | {"data": data, "augment": stages})
    except ConfigError as error:
        raise ConfigError(f"{file} holds a value that cannot be carried over: {error}") from None
