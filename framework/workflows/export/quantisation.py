"""Which parts of a TFLite model become int8: the body of the network, and nothing that computes with coordinates."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from framework.core.lazy import import_quietly, tf
from framework.core.ranges import Range

_LAYERS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
_JOINS = ("ADD", "PAD")  # between int8 layers they are int8 too, which spares two conversions each
# Shares of the weights that may stay in float. The first layers' channels differ too much in range to share a scale,
# and an output layer holds box offsets and logits in one tensor.
_FIRST_LAYERS, _OUTPUT_LAYERS = 0.05, 0.1


def quantised(content: bytes, feeds: list[dict[str, np.ndarray]]) -> bytes:
    """From the float model. Only a tensor with a range can be rounded, so only those of the chosen ops get one.

    The converter's own calibration gives every tensor a range. It then rounds boxes even in ops that it was told to
    skip, and it crashes on the loop that suppresses rotated boxes.
    """
    flatbuffers = import_quietly("tensorflow.lite.tools.flatbuffer_utils")
    model = flatbuffers.read_model_from_bytearray(bytearray(content))
    main = model.subgraphs[0]
    kinds = [flatbuffers.opcode_to_name(model, op.opcodeIndex) for op in main.operators]
    computed = {*main.inputs, *(tensor for op in main.operators for tensor in op.outputs)}
    chosen = _chosen(main, kinds, computed)
    ops = [main.operators[number] for number in chosen]
    activations = computed.intersection(tensor for op in ops for tensor in (*op.inputs, *op.outputs))
    for number, (low, high) in _ranges(content, feeds, activations).items():
        stated = main.tensors[number].quantization = flatbuffers.schema_fb.QuantizationParametersT()
        stated.min, stated.max = [low], [high]
    in_float = [op for number, op in enumerate(main.operators) if number not in chosen]
    return bytes(
        import_quietly("tensorflow.lite.python.convert").mlir_quantize(
            bytes(flatbuffers.convert_object_to_bytearray(model)),
            denylisted_ops=sorted(set(kinds) - {*_LAYERS, *_JOINS}),
            denylisted_nodes=[main.tensors[op.outputs[0]].name.decode() for op in in_float],
        )
    )


def _ranges(content: bytes, feeds: list[dict[str, np.ndarray]], tensors: set[int]) -> dict[int, Range]:
    interpreter = tf.lite.Interpreter(model_content=content, experimental_preserve_all_tensors=True)
    run, ranges = interpreter.get_signature_runner(), dict.fromkeys(tensors, (0.0, 0.0))
    for feed in feeds:
        run(**feed)
        for number, (low, high) in ranges.items():
            values = interpreter.get_tensor(int(number))
            ranges[number] = float(values.min(initial=low)), float(values.max(initial=high))
    return ranges


def _chosen(graph: Any, kinds: list[str], computed: set[int]) -> set[int]:
    """The numbers of the ops that become int8. They are listed in the order that they run."""
    ops = graph.operators
    weights = {
        number: math.prod(graph.tensors[op.inputs[1]].shape.tolist())
        for number, op in enumerate(ops)
        if kinds[number] in _LAYERS and op.inputs[1] not in computed
    }
    total, outputs = sum(weights.values()), _output_layers(ops, list(weights))
    if sum(weights[number] for number in outputs) > _OUTPUT_LAYERS * total:
        outputs = set()
    so_far = dict(zip(weights, np.cumsum(list(weights.values())), strict=True))
    chosen, in_int8 = set[int](), set[int]()
    for number, op in enumerate(ops):
        is_in_body = so_far.get(number, 0) > _FIRST_LAYERS * total and number not in outputs
        if is_in_body or (kinds[number] in _JOINS and computed.intersection(op.inputs) <= in_int8):
            chosen.add(number)
            in_int8.update(op.outputs)
    return chosen


def _output_layers(ops: Sequence[Any], layers: list[int]) -> set[int]:
    """Those that feed no other layer."""
    feeds_a_layer, last = set[int](), set[int]()
    for number, op in reversed(list(enumerate(ops))):
        is_needed = not feeds_a_layer.isdisjoint(op.outputs)
        if number in layers and not is_needed:
            last.add(number)
        if number in layers or is_needed:
            feeds_a_layer.update(op.inputs)
    return last
