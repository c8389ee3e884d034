"""`tf.train.Example` and serialised tensors, parsed without importing TensorFlow."""

import functools
import math
from typing import Any

import numpy as np

from framework.core.errors import RecordError

Values = list[bytes] | np.ndarray
Features = dict[str, Values]

# Each message's fields: number, name, type, and whether it repeats. A map is a list of entries on the wire.
_MESSAGES = {
    "Bytes": [(1, "value", "bytes", True)],
    "Floats": [(1, "value", "float", True)],
    "Ints": [(1, "value", "int64", True)],
    "Feature": [(1, "bytes", "Bytes", False), (2, "floats", "Floats", False), (3, "ints", "Ints", False)],
    "Entry": [(1, "key", "bytes", False), (2, "value", "Feature", False)],
    "Features": [(1, "entries", "Entry", True)],
    "Steps": [(1, "steps", "Feature", True)],
    "Sequence": [(1, "key", "bytes", False), (2, "value", "Steps", False)],
    "Sequences": [(1, "entries", "Sequence", True)],
    "Example": [(1, "features", "Features", False), (2, "sequences", "Sequences", False)],
    "Side": [(1, "size", "int64", False)],
    "Shape": [(2, "sides", "Side", True)],
    "Tensor": [(1, "dtype", "int64", False), (2, "shape", "Shape", False), (4, "content", "bytes", False)],
}
_DTYPES = {
    1: "float32",
    2: "float64",
    3: "int32",
    4: "uint8",
    5: "int16",
    6: "int8",
    9: "int64",
    10: "bool",
    17: "uint16",
    19: "float16",
}


@functools.cache
def _classes() -> dict[str, Any]:
    from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

    file = descriptor_pb2.FileDescriptorProto(name="records.proto", syntax="proto3")
    field = descriptor_pb2.FieldDescriptorProto
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, name, kind, repeats in fields:
            typed = (
                {"type": field.TYPE_MESSAGE, "type_name": kind}
                if kind in _MESSAGES
                else {"type": getattr(field, f"TYPE_{kind.upper()}")}
            )
            message.field.add(
                name=name, number=number, label=field.LABEL_REPEATED if repeats else field.LABEL_OPTIONAL, **typed
            )
    described = descriptor_pool.DescriptorPool().AddSerializedFile(file.SerializeToString()).message_types_by_name
    return {name: message_factory.GetMessageClass(described[name]) for name in _MESSAGES}


def _parsed(kind: str, content: bytes) -> Any:
    from google.protobuf.message import DecodeError

    try:
        return _classes()[kind].FromString(content)
    except DecodeError:
        raise RecordError(f"it is not a serialised {kind} (it starts with {content[:8]!r})") from None


def _values(feature: Any) -> Values:
    if feature.HasField("floats"):
        return np.array(feature.floats.value, np.float32)
    return np.array(feature.ints.value, np.int64) if feature.HasField("ints") else list(feature.bytes.value)


def parse_example(content: bytes) -> Features:
    """Of a SequenceExample, the context."""
    return {
        entry.key.decode(errors="replace"): _values(entry.value)
        for entry in _parsed("Example", content).features.entries
    }


def parse_sequences(content: bytes) -> dict[str, list[Values]]:
    entries = _parsed("Example", content).sequences.entries
    return {entry.key.decode(errors="replace"): list(map(_values, entry.value.steps)) for entry in entries}


def parse_tensor(content: bytes) -> np.ndarray:
    tensor = _parsed("Tensor", content)
    shape, dtype = [side.size for side in tensor.shape.sides], _DTYPES.get(tensor.dtype)
    if not dtype or min(shape, default=1) < 1 or math.prod(shape) * np.dtype(dtype).itemsize != len(tensor.content):
        raise RecordError("it is not a tensor of numbers as `tf.io.serialize_tensor` writes them")
    return np.frombuffer(tensor.content, dtype).reshape(shape)
