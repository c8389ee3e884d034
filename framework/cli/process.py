"""Setting up the process for TensorFlow, which reads its settings once. Only the command line does this."""

import os
import sys
from collections.abc import Mapping
from typing import Any

from framework.core.lazy import BACKEND, IMPORT_SETTINGS
from framework.core.schema import build
from framework.plan.settings import RuntimeSettings, TrainSettings

_LEAST_AUTO_BATCH = 16


def set_up_process(config: Mapping[str, Any]) -> None:
    """Call this before the config becomes a plan, since a user's own class may import TensorFlow."""
    if "tensorflow" in sys.modules:
        return
    runtime = build(RuntimeSettings, config.get("runtime", {}), "runtime")
    train = build(TrainSettings, config.get("train", {}), "train")
    for name, value in (IMPORT_SETTINGS | {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}).items():
        os.environ.setdefault(name, value)
    os.environ.update(BACKEND)
    if runtime.threads != "auto":
        os.environ["TF_NUM_INTRAOP_THREADS"] = str(runtime.threads)
    if runtime.onednn != "auto":
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = str(int(runtime.onednn))
    elif _examples_per_pass(train, runtime) <= 1:
        os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"


def _examples_per_pass(train: TrainSettings, runtime: RuntimeSettings) -> int:
    batch_size = _LEAST_AUTO_BATCH if train.batch_size == "auto" else train.batch_size
    return batch_size // train.accumulate // runtime.rank_and_size()[1]
