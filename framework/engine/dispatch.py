"""Calling a traced function, and taking a dataset's next element, without TensorFlow's checks in Python.

They build a spec for every tensor on every call. That is over a millisecond a step, in which the device waits. There
is no public way around them, so this file uses three private attributes of the TensorFlow release that we pin.
"""

from collections.abc import Callable, Iterator
from typing import Any

from framework.core.lazy import tf


def called_directly(function: Any) -> Callable[..., Any]:
    """For a `tf.function` whose arguments are eager tensors, always nested the same way."""
    traces: dict[tuple[Any, ...], Any] = {}

    def call(*arguments: Any) -> Any:
        tensors = tf.nest.flatten(arguments)
        key = tuple((tensor._shape_tuple(), tensor.dtype) for tensor in tensors)
        if (trace := traces.get(key)) is None:
            trace = traces[key] = function.get_concrete_function(*arguments)
        return trace._call_flat(tensors, trace.captured_inputs)

    return call


def elements(dataset: Any) -> Iterator[Any]:
    """Of an endless dataset that holds dense tensors only."""
    iterator, structure = iter(dataset), dataset.element_spec
    specs = tf.nest.flatten(structure)
    types = [spec.dtype.as_datatype_enum for spec in specs]
    shapes = [spec.shape.as_list() if spec.shape.is_fully_defined() else spec.shape for spec in specs]
    places = tf.nest.pack_sequence_as(structure, range(len(specs)))
    while True:
        yield _arranged(
            places,
            tf.raw_ops.IteratorGetNext(iterator=iterator._iterator_resource, output_types=types, output_shapes=shapes),
        )


def _arranged(places: Any, tensors: list[Any]) -> Any:
    if isinstance(places, dict):
        return {name: _arranged(own, tensors) for name, own in places.items()}
    return tensors[places] if isinstance(places, int) else tf.nest.map_structure(tensors.__getitem__, places)
