"""TensorFlow and Keras, imported quietly on first use.

The import takes seconds, and config is checked against the real classes. So modules take `tf` and
`keras` from here, and touch them only inside functions.
"""

import contextlib
import functools
import importlib
import logging
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

from framework.core.parallel import cpu_count

Tensor: TypeAlias = Any

# What TensorFlow reads as it is imported. The user's values win, except for the backend.
IMPORT_SETTINGS = {"TF_ENABLE_ONEDNN_OPTS": "1", "TF_CPP_MIN_LOG_LEVEL": "3"}
BACKEND = {"KERAS_BACKEND": "tensorflow"}
_OFFLINE = {"NO_ALBUMENTATIONS_UPDATE": "1"}  # or importing it asks the internet for a newer version


@contextlib.contextmanager
def native_logs_held_back() -> Iterator[None]:
    """TensorFlow's libraries write to descriptor 2 before they read any setting. Show that only on failure."""
    sys.stderr.flush()
    original = os.dup(2)
    with tempfile.TemporaryFile() as held:
        os.dup2(held.fileno(), 2)
        try:
            yield
        except Exception:
            held.seek(0)
            os.write(original, held.read())
            raise
        finally:
            os.dup2(original, 2)
            os.close(original)


def import_quietly(name: str) -> ModuleType:
    """Import a module that is, or may bring in, TensorFlow."""
    if name in sys.modules:
        return importlib.import_module(name)
    settings = {key: os.environ.get(key, value) for key, value in IMPORT_SETTINGS.items()}
    with environment(settings | BACKEND | _OFFLINE):
        if "tensorflow" in sys.modules:
            return importlib.import_module(name)
        with logs_held_back():
            module = importlib.import_module(name)
        find_devices_quietly()
        return module


def _wants_quiet() -> bool:
    return os.environ.get("TF_CPP_MIN_LOG_LEVEL") == "3"


def logs_held_back() -> contextlib.AbstractContextManager[None]:
    """Holds back TensorFlow's native logs, unless the user has asked for them."""
    return native_logs_held_back() if _wants_quiet() else contextlib.nullcontext()


def find_devices_quietly() -> None:
    """The first look for GPUs is as noisy as the import."""
    if "tensorflow" in sys.modules and _wants_quiet():
        with native_logs_held_back():
            sys.modules["tensorflow"].config.list_physical_devices()
        logging.getLogger("tensorflow").setLevel(logging.ERROR)


@contextlib.contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """These environment variables, for a while."""
    before = {key: os.environ.get(key) for key in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for key, value in before.items():
            if value is None:
                os.environ.pop(key, None)
            else:
                os.environ[key] = value


def onednn_is_on() -> bool:
    """In this process: as TensorFlow started, or as it is going to."""
    if "tensorflow" in sys.modules:
        return bool(import_quietly("tensorflow.python.util._pywrap_util_port").IsMklEnabled())
    return os.environ.get("TF_ENABLE_ONEDNN_OPTS", "1").lower() in ("1", "true")


def op_threads() -> int:
    """The threads that one op may use: as TensorFlow started, or as it is going to."""
    chosen = tf.config.threading.get_intra_op_parallelism_threads() if "tensorflow" in sys.modules else 0
    return chosen or int(os.environ.get("TF_NUM_INTRAOP_THREADS") or 0) or cpu_count()


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._imported = functools.cache(lambda: import_quietly(name))

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_") and attribute != "__version__":
            raise AttributeError(attribute)  # introspection must not start the import
        return getattr(self._imported(), attribute)


if TYPE_CHECKING:
    import keras
    import tensorflow as tf
else:
    tf = _LazyModule("tensorflow")
    keras = _LazyModule("keras")

__all__ = ["Tensor", "import_quietly", "keras", "tf"]
