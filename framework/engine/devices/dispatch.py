"""Calling a traced function, and taking a dataset's next element, without TensorFlow's checks in Python.

They build a spec for every tensor on every call. That is over a millisecond a step, in which the device waits. There
is no public way around them, so this file uses private attributes of the TensorFlow release that we pin.
"""

from collections.abc import Callable, Iterator
from typing import Any

from framework.core.lazy import tf


def called_directly(function: Any) -> Callable[..., Any]:
    """For a `tf.function` whose arguments are eager tensors, always nested the same way."""
    traces: dict[tuple[Any, ...], Callable[[list[Any]], Any]] = {}

    def call(*arguments: Any) -> Any:
        tensors = tf.nest.flatten(arguments)
        key = tuple((tensor._shape_tuple(), tensor.dtype) for tensor in tensors)
        if (trace := traces.get(key)) is None:
            trace = traces[key] = flat_call(function.get_concrete_function(*arguments))
        return trace(tensors)

    return call


def flat_call(trace: Any) -> Callable[[list[Any]], Any]:
    """For a concrete function, which then takes its tensors in one list."""
    graph, arrange = trace._inference_function, _arranger(trace.structured_outputs)
    return lambda tensors: arrange(iter(graph.call_flat(*tensors, *trace.captured_inputs)))


def elements(dataset: Any) -> Iterator[Any]:
    """Of an endless dataset that holds dense tensors only."""
    iterator, structure = iter(dataset), dataset.element_spec
    specs = tf.nest.flatten(structure)
    types = [spec.dtype.as_datatype_enum for spec in specs]
    shapes = [spec.shape.as_list() if spec.shape.is_fully_defined() else spec.shape for spec in specs]
    arrange, resource = _arranger(structure), iterator._iterator_resource
    while True:
        yield arrange(iter(tf.raw_ops.IteratorGetNext(iterator=resource, output_types=types, output_shapes=shapes)))


def _arranger(structure: Any) -> Callable[[Iterator[Any]], Any]:
    """`tf.nest.pack_sequence_as`, with the structure looked at once."""
    if isinstance(structure, dict):
        named = {name: _arranger(structure[name]) for name in sorted(structure)}

        def as_dict(flat: Iterator[Any]) -> dict[str, Any]:
            values = {name: arrange(flat) for name, arrange in named.items()}
            return {name: values[name] for name in structure}

        return as_dict
    if isinstance(structure, tuple | list):
        make, parts = getattr(structure, "_make", type(structure)), list(map(_arranger, structure))
        return lambda flat: make([arrange(flat) for arrange in parts])
    return next
