"""TensorFlow and Keras, imported quietly on first use.

The import takes seconds, and config is checked against the real classes. So modules take `tf` and
`keras` from here, and touch them only inside functions.
"""

import contextlib
import importlib
import logging
import os
import sys
import tempfile
from collections.abc import Iterator
from types import ModuleType
from typing import TYPE_CHECKING, Any, TypeAlias

Tensor: TypeAlias = Any

# Set now, because a user's own module may import TensorFlow before we do.
os.environ["KERAS_BACKEND"] = "tensorflow"
os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
os.environ.setdefault("TF_FORCE_GPU_ALLOW_GROWTH", "true")
_QUIET = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") == "3"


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
    if name in sys.modules or not _QUIET:
        return importlib.import_module(name)
    with native_logs_held_back():
        module = importlib.import_module(name)
        if "tensorflow" in sys.modules:
            sys.modules["tensorflow"].config.list_physical_devices()
            logging.getLogger("tensorflow").setLevel(logging.ERROR)
    return module


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("_") and attribute != "__version__":
            raise AttributeError(attribute)  # introspection must not start the import
        return getattr(import_quietly(self._name), attribute)


if TYPE_CHECKING:
    import keras
    import tensorflow as tf
else:
    tf = _LazyModule("tensorflow")
    keras = _LazyModule("keras")

__all__ = ["Tensor", "import_quietly", "keras", "tf"]
