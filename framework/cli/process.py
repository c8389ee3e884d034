"""Setting up the process for TensorFlow, which reads its settings once. Only the command line does this."""

import gc
import os
import sys

from omegaconf import DictConfig

from framework.config.composer import Composer
from framework.core.lazy import BACKEND, IMPORT_SETTINGS
from framework.core.schema import Config, build
from framework.plan.settings import RuntimeSettings, TrainSettings

_SECTIONS = ("runtime", "train")  # all of the config that is read here
_LEAST_AUTO_BATCH = 16


def set_up_process(config: Config) -> None:
    """Call this before the rest of the config is resolved, since a user's own class may import TensorFlow."""
    if "tensorflow" in sys.modules:
        return
    runtime = build(RuntimeSettings, config.get("runtime", {}), "runtime")
    train = build(TrainSettings, config.get("train", {}), "train")
    for name, value in (IMPORT_SETTINGS | {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}).items():
        os.environ.setdefault(name, value)
    os.environ.update(BACKEND)
    gc.set_threshold(50_000)  # importing and tracing make objects that stay, and each collection walks them again
    if runtime.threads != "auto":
        os.environ["TF_NUM_INTRAOP_THREADS"] = str(runtime.threads)
    if runtime.onednn != "auto":
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = str(int(runtime.onednn))
    elif _examples_per_pass(train, runtime) <= 1:
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"


def _examples_per_pass(train: TrainSettings, runtime: RuntimeSettings) -> int:
    batch_size = _LEAST_AUTO_BATCH if train.batch_size == "auto" else train.batch_size
    return batch_size // train.accumulate // runtime.rank_and_size()[1]


def resolved_after_setup(composer: Composer, config: DictConfig) -> Config:
    set_up_process(composer.resolved(config, only=_SECTIONS))
    return composer.resolved(config)
