"""Setting up the process for TensorFlow, which reads its settings once. Only the command line does this."""

import gc
import os
import sys

from omegaconf import DictConfig

from framework.config.composer import Composer
from framework.core.schema import Config
from framework.plan.environment import PROCESS_SECTIONS, variables_for


def set_up_process(config: Config) -> None:
    """Call this before the rest of the config is resolved, since a user's own class may import TensorFlow."""
    if "tensorflow" in sys.modules:
        return
    os.environ.update(variables_for(config))
    gc.set_threshold(50_000)  # importing and tracing make objects that stay, and each collection walks them again


def resolved_after_setup(composer: Composer, config: DictConfig) -> Config:
    set_up_process(composer.resolved(config, only=PROCESS_SECTIONS))
    return composer.resolved(config)
