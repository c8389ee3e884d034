"""An input pipeline that raised: the verdict, and whether the batches after it can still be read."""

from typing import Any

from framework.core.lazy import keras, tf
from framework.guard.places import Raised
from framework.guard.verdict import Verdict

MOST_SKIPPED_IN_A_ROW = 20
_INSIDE_A_GENERATOR = "next(generator_state.get_iterator("  # the line of `Dataset.from_generator` that runs it


class UnreadBatchError(Exception):
    """One batch of a `PyDataset` raised, and the next can be read."""


def pipeline_verdict(raised: Raised, what: str = "the input pipeline") -> Verdict:
    return Verdict(
        cause="stage",
        summary=f"{what} raised {raised}.",
        advice="Correct that stage, or the record that it was given.",
        details=raised.details(),
        traceback=raised.traceback,
    )


def why_stream_is_lost(error: Exception) -> str:
    """Empty if only one batch is lost. tf.data would go on in either case, without a word."""
    if isinstance(error, tf.errors.DataLossError):
        return "The rest of a damaged file cannot be read. Replace it, or leave it out."
    if _INSIDE_A_GENERATOR in str(error) and UnreadBatchError.__name__ not in str(error):
        return "A generator ends when it raises. Catch the exception inside it, or use a keras.utils.PyDataset."
    return ""


def skippable_inputs(given: dict[str, Any]) -> dict[str, Any]:
    """Those of `fit`'s arguments that must be replaced, so that one bad batch does not take the later ones with it."""
    from framework.guard.py_datasets import SkippingAdapter

    replaced = {}
    is_alone = given.get("y") is None and given.get("sample_weight") is None  # Keras refuses any other call
    if isinstance(given.get("x"), keras.utils.PyDataset) and is_alone:
        replaced["x"] = SkippingAdapter(given["x"], given.get("class_weight"), given.get("shuffle", True))
    held_out, *labels = keras.utils.unpack_x_y_sample_weight(given.get("validation_data"))
    if isinstance(held_out, keras.utils.PyDataset) and all(part is None for part in labels):
        replaced["validation_data"] = SkippingAdapter(held_out)
    return replaced
