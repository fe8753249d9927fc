"""Runs a new bundle on the engine's backends and compares it with PyTorch."""

from contextlib import closing
from importlib.util import find_spec

import numpy as np
import torch
from onnx.reference import ReferenceEvaluator
from PIL import Image

from dmit_core.interpreter import TOKEN_DIM
from engine.backends import CPU_BACKENDS, open_backend
from engine.bundle import SAMPLE, Bundle
from engine.bundle.graphs import interpreter_graph
from engine.bundle.modules import InterpreterGraph, Tensors, task_inputs, task_modules
from engine.bundle.tasks import Task
from engine.bundle.trained import TrainedModel
from engine.support.arrays import Arrays
from export.errors import ExportError

# A finished frame may round the other way. Everything else is held to FP32's summation noise.
TOLERANCES = {"frame": 1.0, "colour": 0.25, "tint": 0.25}
TOLERANCE = 5e-3


def verify(model: TrainedModel, bundle: Bundle) -> dict[str, float]:
    """The largest difference in grey levels on each CPU backend that is installed."""
    cases, differences = _cases(model), {}
    for name in filter(find_spec, CPU_BACKENDS):
        with closing(open_backend(bundle, name, "fp32")[1]) as backend:
            for task, (inputs, expected) in cases.items():
                for output, values in backend.run(task, inputs).items():
                    worst = float(np.abs(values.astype(np.float32) - expected[output]).max())
                    if not worst <= TOLERANCES.get(output, TOLERANCE):
                        raise ExportError(
                            f"on {name}, {output} differs from PyTorch by {worst:.3g}"
                        )
                    if output == "colour":
                        differences[name] = worst
    if model.interpreter:
        _verify_interpreter(model.interpreter, bundle)
    return differences


def _verify_interpreter(interpreter: torch.nn.Module, bundle: Bundle) -> None:
    tokens = torch.randn(1, 9, TOKEN_DIM, generator=torch.Generator().manual_seed(0))
    (domain,) = ReferenceEvaluator(interpreter_graph(bundle)).run(None, {"tokens": tokens.numpy()})
    worst = np.abs(domain - InterpreterGraph(interpreter)(tokens)["domain"].numpy()).max()
    if not worst <= TOLERANCE:
        raise ExportError(f"the interpreter differs from PyTorch by {worst:.3g}")


def _cases(model: TrainedModel) -> dict[Task, tuple[Arrays, Arrays]]:
    """Parts of a real photo, in another batch and at another size than the graphs were traced."""
    unit = model.network.config.min_size
    photo = torch.tensor(np.asarray(Image.open(SAMPLE))).permute(2, 0, 1)
    pair = torch.stack([photo, photo.flip(0, 2)])
    image = torch.nn.functional.interpolate(pair, (4 * unit, 3 * unit)).permute(0, 2, 3, 1)
    inputs = task_inputs(model, image.contiguous())
    return {
        task: (_arrays(inputs[task]), _arrays(module(**inputs[task])))
        for task, module in task_modules(model).items()
    }


def _arrays(tensors: Tensors) -> Arrays:
    return {name: tensor.contiguous().numpy() for name, tensor in tensors.items()}
