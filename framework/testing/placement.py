"""Where a training step would stall a GPU, read from its graph and TensorFlow's kernel registry. It needs no GPU.

Most GPU kernels for int32 really run on the host. So an int32 tensor is copied back and forth in the middle of a step,
and each copy waits for all the work that is queued.
"""

import functools
from collections.abc import Iterator
from typing import Any

from framework.core.errors import join_truncated
from framework.core.lazy import import_quietly, tf
from framework.engine.devices.devices import Devices
from framework.engine.train.feed import Feed, open_reader, training_pipeline
from framework.engine.train.step import TrainStep
from framework.plan.plan import Plan
from framework.plan.resolved import ResolvedPlan

_SIZED_BY_VALUES = ("Where", "Unique", "UniqueV2", "DynamicPartition")  # the host must learn their output's shape
_SHAPE_OPS = ("Shape", "ShapeN", "Size", "Rank")


class _TracedAsGpu(Devices):
    on_gpu = True


def assert_no_host_copies(plan: Plan) -> None:
    """Neither the step nor the finishing of a batch on the GPU may copy a tensor between it and the host."""
    if copies := [copy for graph in gpu_graphs(plan) for copy in host_copies(graph)]:
        raise AssertionError(
            f"each step would wait for these copies: {join_truncated(copies, 20)}. Use int64 or floats, not int32."
        )


def gpu_graphs(plan: Plan) -> list[Any]:
    """Those that a GPU would run for each batch: its delivery, and the step. Nothing is run."""
    resolved, devices = ResolvedPlan.of(plan), _TracedAsGpu(("CPU:0",), False, "float32", False)
    task, train_step = resolved.plan.task, TrainStep(resolved.plan, devices)
    feed = Feed(training_pipeline(resolved, open_reader(resolved)), task.targets, devices, task.batch_targets)
    delivery = feed.traced_delivery(feed.on_the_host(1, ()))
    made = tf.nest.map_structure(tf.TensorSpec.from_tensor, delivery.structured_outputs)
    share = {"image": made["image"], "targets": made["targets"], "weight": made["device_weight"]}
    return [delivery.graph, train_step.traced([share]).graph]


def host_copies(graph: Any, is_condition: bool = False) -> Iterator[str]:
    """A loop's condition is needed on the host."""
    on_host: dict[str, bool] = {}
    constants: set[Any] = set()  # the ops that are folded before the graph runs

    def copies(tensor: Any, to_host: bool, user: str) -> Iterator[str]:
        is_free = tensor.dtype == tf.resource or (tensor.op in constants and to_host)  # such as an int64 axis
        if on_host[tensor.name] != to_host and not is_free:
            yield f"{tensor.dtype.name} {tensor.shape} to the {'host' if to_host else 'device'} for {user}"

    for op in _needed_ops(graph):
        if _is_constant(op, constants):
            constants.add(op)
        if op in constants or op.type == "Placeholder":
            on_host |= {tensor.name: _crosses_on_host(tensor) for tensor in op.outputs}
            continue
        if op.type == "Identity":  # which is optimised away
            on_host[op.outputs[0].name] = on_host[op.inputs[0].name]
            continue
        takes, gives = _host_arguments(op)
        on_host |= {tensor.name: place for tensor, place in zip(op.outputs, gives, strict=True)}
        for tensor, place in zip(op.inputs, takes, strict=True):
            yield from copies(tensor, place, op.name)
        if op.type in _SIZED_BY_VALUES:
            yield f"the size of {op.name} to the host"
        for attribute in _function_attributes(op):
            yield from host_copies(graph._get_function(op.get_attr(attribute).name).graph, attribute == "cond")
    for tensor in graph.outputs:
        yield from copies(tensor, is_condition or _crosses_on_host(tensor), f"a result of {graph.name}")


def _crosses_on_host(tensor: Any) -> bool:
    """As a constant, and into or out of a function, a loop or a branch."""
    return bool(tensor.dtype == tf.int32)


def _needed_ops(graph: Any) -> list[Any]:
    """Each after its inputs."""
    needed = {*(tensor.op for tensor in graph.outputs), *graph.control_outputs}
    for op in reversed(graph.get_operations()):
        if op in needed:
            needed |= {*(tensor.op for tensor in op.inputs), *op.control_inputs}
    return [op for op in graph.get_operations() if op in needed]


def _is_constant(op: Any, constants: set[Any]) -> bool:
    if op.type in _SHAPE_OPS:
        return all(tensor.shape.is_fully_defined() for tensor in op.inputs)
    return op.type != "Placeholder" and not op.op_def.is_stateful and all(one.op in constants for one in op.inputs)


def _function_attributes(op: Any) -> list[str]:
    return [attribute.name for attribute in op.op_def.attr if attribute.type == "func"]


def _host_arguments(op: Any) -> tuple[list[bool], list[bool]]:
    """Whether each input, and each output, lies on the host."""
    if _function_attributes(op):
        takes = list(map(_crosses_on_host, op.inputs))
        return [True, *takes[1:]] if op.type.endswith("If") else takes, list(map(_crosses_on_host, op.outputs))
    kernel = next((kernel for kernel in _gpu_kernels(op.type) if _fits(kernel, op)), None)

    def places(arguments: Any) -> list[bool]:
        return [
            kernel is None or argument.name in kernel.host_memory_arg
            for argument in arguments
            for _ in range(_tensor_count(argument, op))
        ]

    return places(op.op_def.input_arg), places(op.op_def.output_arg)


@functools.cache
def _gpu_kernels(op_type: str) -> list[Any]:
    """In the order of choice."""
    registered = import_quietly("tensorflow.python.framework.kernels").get_registered_kernels_for_op(op_type).kernel
    return [kernel for kind in ("GPU", "DEFAULT") for kernel in registered if kernel.device_type == kind]


def _fits(kernel: Any, op: Any) -> bool:
    return not kernel.label and all(
        dtype.as_datatype_enum in constraint.allowed_values.list.type
        for constraint in kernel.constraint
        if constraint.allowed_values.list.type
        for dtype in tf.nest.flatten(op.get_attr(constraint.name))
    )


def _tensor_count(argument: Any, op: Any) -> int:
    if argument.number_attr:
        return int(op.get_attr(argument.number_attr))
    return len(op.get_attr(argument.type_list_attr)) if argument.type_list_attr else 1
