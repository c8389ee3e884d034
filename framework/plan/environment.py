"""The environment variables through which a config reaches TensorFlow, which reads them once."""

import os

from framework.core.lazy import BACKEND, IMPORT_SETTINGS
from framework.core.schema import Config, build
from framework.plan.settings import RuntimeSettings, TrainSettings

PROCESS_SECTIONS = ("runtime", "train")  # all of the config that is read here
_LEAST_AUTO_BATCH = 16


def variables_for(config: Config) -> dict[str, str]:
    runtime = build(RuntimeSettings, config.get("runtime", {}), "runtime")
    train = build(TrainSettings, config.get("train", {}), "train")
    usual = IMPORT_SETTINGS | {"TF_FORCE_GPU_ALLOW_GROWTH": "true"}
    variables = {name: os.environ.get(name, value) for name, value in usual.items()} | BACKEND
    if runtime.threads != "auto":
        variables["TF_NUM_INTRAOP_THREADS"] = str(runtime.threads)
    if runtime.onednn != "auto":
        variables["TF_ENABLE_ONEDNN_OPTS"] = str(int(runtime.onednn))
    elif _examples_per_pass(train, runtime) <= 1:
        variables["TF_ENABLE_ONEDNN_OPTS"] = "0"
    return variables


def _examples_per_pass(train: TrainSettings, runtime: RuntimeSettings) -> int:
    batch_size = _LEAST_AUTO_BATCH if train.batch_size == "auto" else train.batch_size
    return batch_size // train.accumulate // runtime.rank_and_size()[1]
