"""Writes ONNX, and runs what it wrote before it lets anyone else have it."""

import io
import logging
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec

import keras
import numpy as np
import torch
from torch import Tensor

from hpcc_dl.errors import ModelError, OptionError
from hpcc_dl.exchange import keras_file, legend
from hpcc_dl.exchange.encoding import encode
from hpcc_dl.exchange.fields import OUTPUTS, inputs_of
from hpcc_dl.exchange.origin import Origin
from hpcc_dl.inference import predict
from hpcc_dl.models.model import Member
from hpcc_dl.networks.keras_json import first_cause
from hpcc_dl.records.columns import Array

Forward = Callable[[Sequence[Tensor]], list[Tensor]]

_OPSET = 18
# These differ, so that the check finds a batch size that was taken for a constant.
_TRACED_ROWS, _CHECKED_ROWS = 2, 5
_TOLERANCE = 1e-3  # of the largest output
_UNKNOWN_TO_TRACING: dict[str, Callable[..., object]] = {
    "aten::asinh": lambda graph, x: graph.op("Asinh", x),
    "aten::ravel": lambda graph, x: graph.op(
        "Reshape", x, graph.op("Constant", value_t=torch.tensor([-1]))
    ),
}


def to_bytes(member: Member, origin: Origin) -> bytes:
    inputs, ours = inputs_of(member.preprocessing), _as_scored(member)
    return written(
        # The loop's own form of a Keras network has operations that only torch can run.
        _through_keras(member) if member.framework == "keras" else ours,
        lambda rows, rng: {each.name: each.sample(rows, rng) for each in inputs},
        lambda rows: [part.numpy() for part in ours(_tensors(rows))],
        OUTPUTS,
        legend.write(origin),
    )


def written(
    forward: Forward,
    sample: Callable[[int, np.random.Generator], dict[str, Array]],
    answer: Callable[[dict[str, Array]], list[Array]],
    outputs: Sequence[str],
    about: str,
) -> bytes:
    """A file of `forward` with the legend `about`, which gives the `answer` to a `sample`."""
    if lacking := [name for name in ("onnx", "onnxruntime", "onnxscript") if not find_spec(name)]:
        raise OptionError(f"ONNX needs the package {lacking[0]}. Run scripts/install --with onnx.")
    import onnx

    module, rng = _Module(forward), np.random.default_rng(0)
    traced, checked = (sample(rows, rng) for rows in (_TRACED_ROWS, _CHECKED_ROWS))
    with torch.no_grad():
        expected = answer(checked)
    # Tracing takes a tenth of the time, but it knows fewer operations.
    for export in (_traced, _captured):
        try:
            with warnings.catch_warnings(action="ignore"), torch.no_grad(), _silence():
                content = export(module, traced, list(outputs[: len(expected)]))
            _check(content, checked, expected)
        except Exception as error:  # the exporters and the runtime raise many kinds
            failure = error
        else:
            exported = onnx.load_from_string(content)
            onnx.helper.set_model_props(exported, {legend.KEY: about})
            return exported.SerializeToString()
    raise ModelError(f"The network cannot be written as ONNX. {first_cause(failure)}") from failure


class _Module(torch.nn.Module):
    """To the exporters, weights that a closure holds are constants."""

    def __init__(self, forward: Forward) -> None:
        super().__init__()
        self._forward = forward
        self.eval()

    def forward(self, *fields: Tensor) -> tuple[Tensor, ...]:
        return tuple(self._forward(fields))


def _as_scored(member: Member) -> Forward:
    preprocessing, network = member.preprocessing, predict.restore(member, torch.device("cpu"))
    names = [each.field for each in inputs_of(preprocessing)]
    for weight in network.state().values():
        weight.requires_grad_(False)

    def forward(fields: Sequence[Tensor]) -> list[Tensor]:
        encoded = {
            name: values.long() if preprocessing.feeds[name].is_embedded else values
            for name, values in encode(preprocessing, dict(zip(names, fields, strict=True))).items()
        }
        raw = network.forward(encoded, training=False)
        given, ending = (raw.sigmoid(), "sigmoid") if network.link == "sigmoid" else (raw, "linear")
        reconstructed = [encoded[name] for name in preprocessing.reconstructed]
        exposure = fields[-1:] if preprocessing.task.exposure else []
        return preprocessing.task.exported(keras.ops, given, ending, [*reconstructed, *exposure])

    return forward


def _through_keras(member: Member) -> Forward:
    model = keras_file.whole(member)
    model.requires_grad_(False)
    names = [each.name for each in inputs_of(member.preprocessing)]
    return lambda fields: keras.tree.flatten(
        model(dict(zip(names, fields, strict=True)), training=False)
    )


def _traced(module: _Module, rows: dict[str, Array], outputs: list[str]) -> bytes:
    for name, spelling in _UNKNOWN_TO_TRACING.items():
        torch.onnx.register_custom_op_symbolic(name, spelling, _OPSET)  # type: ignore[attr-defined]
    content = io.BytesIO()
    torch.onnx.export(
        module,
        _tensors(rows),
        content,  # type: ignore[arg-type]
        input_names=list(rows),
        output_names=outputs,
        dynamic_axes={name: {0: "rows"} for name in (*rows, *outputs)},
        opset_version=_OPSET,
        dynamo=False,
    )
    return content.getvalue()


def _captured(module: _Module, rows: dict[str, Array], outputs: list[str]) -> bytes:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    program = torch.onnx.export(
        module,
        _tensors(rows),
        input_names=list(rows),
        output_names=outputs,
        dynamic_shapes=(tuple({0: "rows"} for _ in rows),),
        opset_version=_OPSET,
        verbose=False,
    )
    assert program is not None
    return program.model_proto.SerializeToString()


def _check(content: bytes, rows: dict[str, Array], expected: list[Array]) -> None:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # a failure is raised too
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    taken = {each.name: rows[each.name] for each in session.get_inputs()}
    for found, wanted in zip(session.run(None, taken), expected, strict=True):
        allowed = _TOLERANCE * np.abs(wanted).max()
        if found.shape != wanted.shape or not np.allclose(found, wanted, rtol=0, atol=allowed):
            raise ValueError(
                "ONNX Runtime gave other outputs than the model's. Does the network branch on "
                "its values, or draw random numbers when it scores?"
            )


@contextmanager
def _silence() -> Iterator[None]:
    """When tracing fails, torch's C++ prints the whole graph, whatever it is asked."""
    sys.stdout.flush()
    output, nowhere = os.dup(1), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 1)
    try:
        yield
    finally:
        os.dup2(output, 1)
        os.close(output)
        os.close(nowhere)


def _tensors(rows: dict[str, Array]) -> tuple[Tensor, ...]:
    return tuple(map(torch.from_numpy, rows.values()))
