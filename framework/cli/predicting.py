"""`interlock predict`: its arguments, and what it says of drafts."""

import argparse
import os
import re
from pathlib import Path
from typing import Any

from framework.cli import wording
from framework.cli.command import Options, Result, amend_from, argument, at_least, model_from, output_folder
from framework.core.console import count
from framework.core.errors import ConfigError
from framework.sources.drafts import DRAFT_LIST, MARK
from framework.workflows.convert.convert import DATA_FORMATS
from framework.workflows.prediction.drafts import Draft
from framework.workflows.prediction.inputs import items_in, op_threads_for
from framework.workflows.prediction.labeller import Labeller, predictor_for
from framework.workflows.prediction.predict import RANKING, Predicted, open_inference, predict
from framework.workflows.thresholds import MIN_SCORE_HELP, thresholds_for

_OVERRIDE = re.compile(r"[+~]*[A-Za-z_][\w.@]*=|~[a-z_]+\.[\w.]+$")
_NAMED = 3  # images that the terminal advises to label first


class _PathsAndOverrides(argparse.Action):
    """A file may have = in its name, so what exists is a path."""

    def __call__(self, parser: Any, options: Options, texts: Any, option: str | None = None) -> None:
        options.overrides = [text for text in texts if _OVERRIDE.match(text) and not os.path.lexists(text)]
        options.paths = [Path(text) for text in texts if text not in options.overrides]


PREDICTION = (
    argument("paths", "images, videos or folders, and any KEY=VALUE", nargs="+", action=_PathsAndOverrides),
    argument("--format", f"also write a data set, with the results as {MARK} drafts", choices=tuple(DATA_FORMATS)),
    argument("--min-score", MIN_SCORE_HELP),
    argument("--range", "the files' darkest and brightest possible values, as in 0 4095", type=float, nargs=2),
    argument("--max-detections", "in place of the run's task.max_detections", type=at_least(1)),
    argument("--no-draw", "write no drawn pictures", action="store_true"),
)


def start_prediction(options: Options) -> Result:
    if not options.paths:
        raise ConfigError(f"{options.overrides[0]} is an override, and no image is named.", "Add images or a folder.")
    run = model_from(options, op_threads_for(options.paths))
    amend, folder = amend_from(options), output_folder(options, "predict")
    inference = open_inference(run, amend, options.trust, options.min_score, options.scale, options.max_detections)
    items = list(items_in(options.paths, inference.inputs))
    draft = Draft(inference, options.format, folder, options.paths) if options.format else None
    thresholds = thresholds_for(run, inference, options.min_score, amend, options.trust)
    masks = "predicted" if draft else "images"  # a data set has its own use for that name
    predictor = predictor_for(inference, thresholds)
    labeller = Labeller(predictor, folder, thresholds, not options.no_draw, options.range, masks)
    predicted = predict(labeller, items, draft)
    lines = [wording.predictions(predicted.entries, folder, inference.predictions.summary)]
    return Result("\n".join(lines + _next_steps(predicted, folder)), predicted.entries)


def _next_steps(predicted: Predicted, folder: Path) -> list[str]:
    lines = []
    if predicted.data_set and len(predicted.entries) > _NAMED:
        lines.append(f"Label these first ({folder / RANKING} ranks them all):")
        for entry in predicted.most_useful[:_NAMED]:
            lines.append(f"  {entry['image']}, frame {entry['frame']}" if "frame" in entry else f"  {entry['image']}")
    if written := predicted.data_set:
        images = count(written["model_labelled"], f"{MARK} image")
        lines.append(f"{folder} is now a data set of {images}, as {written['format']}.")
        lines.append(f"  Read it with: {written['overrides']}")
        if DATA_FORMATS[written["format"]].lists_drafts:
            lines.append(f"  As you check each image's labels, delete its line from {folder / DRAFT_LIST}")
    return lines
