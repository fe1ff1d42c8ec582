"""Running an ONNX file on ONNX Runtime."""

import os
from pathlib import Path
from threading import BoundedSemaphore
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from faceleaf.errors import SetupError

_CPU = "CPUExecutionProvider"
_ONLY_FATAL = 4  # ONNX Runtime would print each error besides raising it

# Each run holds its own working memory, so more runs than cores would cost memory and gain nothing.
_cores = BoundedSemaphore(os.cpu_count() or 1)


class Network:
    """A network with one input. Threads may share it, and each run takes one core."""

    def __init__(self, path: Path, provider: str | None = None, any_size: bool = False) -> None:
        """`any_size` frees the height and width of a network that was saved for one size, and works for all."""
        providers = list(dict.fromkeys([_provider_named(provider or _CPU), _CPU]))
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = _ONLY_FATAL
        options.enable_mem_pattern = not any_size  # it would keep a plan for every size that it has seen
        try:
            model = _read(path)
            if any_size:
                _free_size(model.graph)
            if providers == [_CPU]:
                _split_prelus(model.graph)
            self._session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers)
        except Exception as error:  # the errors of protobuf and ONNX Runtime share no base class
            raise SetupError(
                f"cannot load {path} ({path.stat().st_size:,} bytes) as an ONNX network: it may be another kind of "
                f"file, cut short, or a Git LFS pointer ({first_line(error)})"
            ) from None
        if providers[0] not in self._session.get_providers():
            raise SetupError(f"ONNX Runtime cannot start {providers[0]}: check its drivers and libraries")
        self.inputs: list[Any] = self._session.get_inputs()
        self.outputs: list[str] = [output.name for output in self._session.get_outputs()]

    def run(self, values: NDArray[Any]) -> dict[str, NDArray[Any]]:
        with _cores:
            return dict(zip(self.outputs, self._session.run(None, {self.inputs[0].name: values}), strict=True))


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:200]


def _provider_named(name: str) -> str:
    installed = {
        each.removesuffix("ExecutionProvider").lower(): str(each)
        for each in onnxruntime.get_available_providers()
        if each != "AzureExecutionProvider"  # it only calls remote endpoints
    }
    if found := installed.get(name.lower().removesuffix("executionprovider")):
        return found
    raise SetupError(f"ONNX Runtime has no provider {name} here, only {', '.join(installed)}; install its build for it")


def _read(path: Path) -> onnx.ModelProto:
    """Older files list their weights among the inputs, which ONNX Runtime refuses or cannot optimise."""
    model = onnx.load(path, format="protobuf")
    graph = model.graph
    fed = {name for node in graph.node for name in node.input} - {tensor.name for tensor in graph.initializer}
    for weight in [each for each in graph.input if each.name not in fed]:
        graph.input.remove(weight)
    _expand_blocks(graph)
    model.ir_version = max(model.ir_version, 4)  # before version 4, weights had to be inputs
    return model


def _free_size(graph: onnx.GraphProto) -> None:
    del graph.value_info[:]
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")
    height, width = graph.input[0].type.tensor_type.shape.dim[2:]
    height.dim_param, width.dim_param = "height", "width"


def _expand_blocks(graph: onnx.GraphProto) -> None:
    """Turns weights that are stored as int8 blocks into floats. ONNX Runtime refuses those that fill only one block."""
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "DequantizeLinear"]:
        attributes = {attribute.name: attribute.i for attribute in node.attribute}
        if (size := attributes.get("block_size")) and len(node.input) == 3 and stored.keys() >= set(node.input):
            levels, scales, zeros = (numpy_helper.to_array(stored[name]).astype(np.float32) for name in node.input)
            axis = attributes.get("axis", 1)
            blocks = np.arange(levels.shape[axis]) // size
            floats = (levels - zeros.take(blocks, axis)) * scales.take(blocks, axis)
            graph.initializer.append(numpy_helper.from_array(floats, node.output[0]))
            graph.node.remove(node)


def _split_prelus(graph: onnx.GraphProto) -> None:
    """Writes each PReLU with slopes a as a·x + (1 - a)·ReLU(x), from convolutions, which more than halves SFace's time.

    ONNX Runtime keeps convolutions and ReLUs in its fast memory layout, but leaves that layout for every PReLU.
    """
    stored = {tensor.name: tensor for tensor in graph.initializer}
    for node in [node for node in graph.node if node.op_type == "PRelu" and node.input[1] in stored]:
        slopes, source, name = numpy_helper.to_array(stored[node.input[1]]), node.input[0], node.output[0]
        channels = slopes.size
        if slopes.dtype != np.float32 or channels == 1 or slopes.shape[-3:] != (channels, 1, 1):
            continue
        for part, weights in (("slopes", slopes), ("rest", 1 - slopes)):
            graph.initializer.append(numpy_helper.from_array(weights.reshape(-1, 1, 1, 1), f"{name}/{part}"))
        graph.node.remove(node)
        graph.node.extend(  # ONNX Runtime sorts the nodes itself
            [
                helper.make_node("Relu", [source], [f"{name}/relu"]),
                helper.make_node("Conv", [source, f"{name}/slopes"], [f"{name}/linear"], group=channels),
                helper.make_node("Conv", [f"{name}/relu", f"{name}/rest"], [f"{name}/positive"], group=channels),
                helper.make_node("Add", [f"{name}/linear", f"{name}/positive"], [name]),
            ]
        )
