"""Small ONNX networks, standing for a team's own face model."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def save_network(path, nodes, shape=("batch", 3, 112, 112), weights=None, kind=TensorProto.FLOAT, inputs=("face",)):
    given = [helper.make_tensor_value_info(name, kind, shape) for name in inputs]
    stored = [numpy_helper.from_array(values, name) for name, values in (weights or {}).items()]
    graph = helper.make_graph(nodes, "own", given, [helper.make_tensor_value_info("vector", kind, None)], stored)
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 17)]), path)
    return path


def mean_colour(path, shape=("batch", 3, 112, 112), axes=(2, 3), **options):
    """Its vector shows how it was fed."""
    return save_network(path, [helper.make_node("ReduceMean", ["face"], ["vector"], axes=axes)], shape, **options)


def random_features(path, seed=0):
    """48 numbers, which tell photos apart but not people."""
    random = np.random.default_rng(seed)
    filters = random.normal(size=(3, 3, 28, 28)).astype(np.float32)
    weights = {"filters": filters - filters.mean(axis=(2, 3), keepdims=True)}
    weights["slopes"] = np.array([0.9, 1.1, 0.5], np.float32).reshape(3, 1, 1)
    nodes = [
        helper.make_node("Conv", ["face", "filters"], ["filtered"], strides=[28, 28]),
        helper.make_node("PRelu", ["filtered", "slopes"], ["rectified"]),
        helper.make_node("Flatten", ["rectified"], ["vector"]),
    ]
    return save_network(path, nodes, weights=weights)
