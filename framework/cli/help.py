"""`train --help`, which fits a screen of 24 lines of 80 columns."""

import textwrap
from collections.abc import Mapping, Sequence

from framework.workflows.inspection.suggestion import USUAL_WEIGHTS

USAGE = "train [+recipe=NAME] [GROUP=NAME ...] [KEY=VALUE ...] [-m]"
_HELP = """usage: {usage}
Check the data, train a vision model, score it and write a report.

Examples:
  train +recipe=ssd_mobilenet                        # a generated demo
  train +recipe=ssd_mobilenet_small data=auto data.root=FOLDER \\
      model.weights={weights}     # your own, fine-tuned
  train -m +recipe=classifier seed=1,2,3             # a sweep

Usual settings:
  train.epochs=50  train.batch_size=8  optimizer.learning_rate=0.003
  'input.size=[320,320]'  runtime.device=cpu  hydra.run.dir=outputs/first
{groups}

  interlock inspect FOLDER   the command that suits your data and this machine
  train ... --cfg job        the whole config, which docs/config.md explains
  train --hydra-help         Hydra's flags, such as --config-dir
  interlock --help           the other commands"""


def train_help(groups: Mapping[str, Sequence[str]]) -> str:
    choices = [
        textwrap.fill(f"{name}: {', '.join(groups[name])}", 80, initial_indent="  ", subsequent_indent="    ")
        for name in ("recipe", "augment", "optimizer")
        if name in groups  # a run's own folder of configs has none
    ]
    return _HELP.format(usage=USAGE, weights=USUAL_WEIGHTS, groups="\n".join(choices))
