"""Turns a policy's graph into ONNX."""

import logging
import warnings
from typing import Any

import torch

from briskrl.core.errors import InputError
from briskrl.exporters.graph import Graph

_OPSET = 18


def to_onnx(graph: Graph) -> bytes:
    free = torch.export.Dim.DYNAMIC
    axes = {
        name: ("batch", *graph.free_axes.get(name, ()))
        for name in (*graph.examples, *graph.outputs)
    }
    shapes = tuple(dict.fromkeys(range(len(axes[name])), free) for name in graph.examples)
    logging.disable(logging.WARNING)  # the exporter talks of libraries that we don't use
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                graph.eval(),
                tuple(graph.examples.values()),
                input_names=list(graph.examples),
                output_names=graph.outputs,
                dynamic_shapes=(shapes,),
                opset_version=_OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise InputError(f"this network can't be written as ONNX: {cause:.300}") from error
    finally:
        logging.disable(logging.NOTSET)
    assert program is not None
    model: Any = program.model_proto
    body = model.graph
    for value in (*body.input, *body.output):
        dims = value.type.tensor_type.shape.dim
        for dim, name in zip(dims, axes[value.name], strict=False):
            dim.dim_param = name
    del body.value_info[:]  # they go by the exporter's names for those sizes
    for item in (body, *body.node, *body.input, *body.output, *body.initializer):
        del item.metadata_props[:]  # stack traces, with this machine's paths
    content: bytes = model.SerializeToString()
    return content


def signature(graph: Graph) -> list[str]:
    lines = []
    for name, example in graph.examples.items():
        free = graph.free_axes.get(name, ())
        sides = (*free, *example.shape[1 + len(free) :])
        dtype = str(example.dtype).removeprefix("torch.")
        lines.append(f"Input {name}: {dtype} [{', '.join(map(str, ('batch', *sides)))}]")
    has_state = graph.outputs[-1].startswith("next_")
    state = " Feed each next_ output back in; zeros start an episode." * has_state
    return [*lines, f"Outputs: {', '.join(graph.outputs)}.{state}"]
