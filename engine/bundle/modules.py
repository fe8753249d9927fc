"""Each network behind the inputs and outputs that docs/bundle.md gives its graph."""

import torch
from torch import Tensor, nn

from dmit_core.interpreter import TOKEN_DIM
from dmit_core.retouch.maps import Retouch
from dmit_core.retouch.model import Retoucher
from engine.bundle.signature import last_graph
from engine.bundle.tasks import Task
from engine.bundle.trained import TrainedModel

Tensors = dict[str, Tensor]


def to_network(image: Tensor) -> Tensor:
    return (image.float() / 127.5 - 1).permute(0, 3, 1, 2)


def to_levels(picture: Tensor) -> Tensor:
    return (picture * 127.5 + 127.5).permute(0, 2, 3, 1)


class ContentGraph(nn.Module):
    def __init__(self, model: TrainedModel) -> None:
        super().__init__()
        self.content_encoder = model.network.content_encoder

    def forward(self, image: Tensor) -> Tensors:
        return {"content": self.content_encoder(to_network(image))}


class StyleGraph(nn.Module):
    def __init__(self, model: TrainedModel) -> None:
        super().__init__()
        self.style_encoder = model.network.style_encoder

    def forward(self, image: Tensor) -> Tensors:
        style, log_variance = self.style_encoder(to_network(image))
        return {"style": style, "log_variance": log_variance}


class GeneratorGraph(nn.Module):
    def __init__(self, model: TrainedModel, *, frame: bool = True, layers: bool = True) -> None:
        super().__init__()
        self.generator = model.network.generator
        self.frame, self.layers = frame, layers

    def forward(
        self,
        content: Tensor,
        domain: Tensor,
        style: Tensor,
        image: Tensor | None = None,
        present: Tensor | None = None,
    ) -> Tensors:
        if image is None:
            colour = to_levels(self.generator(content, domain, style))
            outputs = {"frame": _finish(colour)} if self.frame else {}
            return outputs | ({"colour": colour} if self.layers else {})
        picture = to_network(image)
        edit = self.generator(content, domain, style, picture, present)
        outputs = {"frame": _finish(to_levels(edit.apply(picture)))} if self.frame else {}
        if self.layers:
            outputs["colour"] = to_levels(edit.colour)
            outputs["mask"] = edit.mask.permute(0, 2, 3, 1)
            outputs["flow"] = edit.flow.permute(0, 2, 3, 1)
        return outputs


def _finish(levels: Tensor) -> Tensor:
    return levels.round().clamp(0, 255).to(torch.uint8)


class TranslationGraph(nn.Module):
    """The content encoder and the generator as one, giving the frame or else the layers."""

    def __init__(self, model: TrainedModel, *, frame: bool) -> None:
        super().__init__()
        self.encoder = ContentGraph(model)
        self.generator = GeneratorGraph(model, frame=frame, layers=not frame)

    def forward(self, image: Tensor, **vectors: Tensor) -> Tensors:
        picture = {"image": image} if "present" in vectors else {}
        return self.generator(**self.encoder(image), **vectors, **picture)


class ReaderGraph(nn.Module):
    def __init__(self, reader: nn.Module) -> None:
        super().__init__()
        self.reader = reader

    def forward(self, image: Tensor) -> Tensors:
        attributes, pose, face = self.reader(to_network(image))
        return {"present": attributes.sigmoid(), "pose": pose, "face": face.sigmoid()}


class RecogniserGraph(nn.Module):
    def __init__(self, recogniser: nn.Module) -> None:
        super().__init__()
        self.recogniser = recogniser

    def forward(self, image: Tensor) -> Tensors:
        face = to_network(image)
        both = self.recogniser(face) + self.recogniser(face.flip(3))
        return {"embedding": nn.functional.normalize(both)}


class InterpreterGraph(nn.Module):
    def __init__(self, interpreter: nn.Module) -> None:
        super().__init__()
        self.interpreter = interpreter

    def forward(self, tokens: Tensor) -> Tensors:
        groups = self.interpreter(tokens, torch.ones_like(tokens[..., :1]))
        return {"domain": torch.cat([logits.softmax(1)[:, 1:] for logits in groups], dim=1)}


class RetouchGraph(nn.Module):
    def __init__(self, retouch: Retoucher) -> None:
        super().__init__()
        self.retouch = retouch


class BoundsGraph(RetouchGraph):
    def forward(self, image: Tensor, amounts: Tensor) -> Tensors:
        return {"bounds": self.retouch.bound(_to_shares(image), amounts)}


class DyeGraph(RetouchGraph):
    def forward(self, image: Tensor, amounts: Tensor, style: Tensor) -> Tensors:
        return _layers(self.retouch.dye_hair(_to_shares(image), amounts, style))


class ExpressionGraph(RetouchGraph):
    def forward(self, image: Tensor, amounts: Tensor, present: Tensor) -> Tensors:
        return _layers(self.retouch.express(_to_shares(image), amounts, present, still=True))


class ClipExpressionGraph(RetouchGraph):
    def forward(self, image: Tensor, amounts: Tensor, present: Tensor) -> Tensors:
        return _layers(self.retouch.express(_to_shares(image), amounts, present, still=False))


class DetailGraph(RetouchGraph):
    def forward(self, image: Tensor, guide: Tensor) -> Tensors:
        return _layers(self.retouch.refine(_to_shares(image), guide))


RETOUCH_GRAPHS = {
    Task.BOUNDS: BoundsGraph,
    Task.DYE: DyeGraph,
    Task.EXPRESSION: ExpressionGraph,
    Task.CLIP_EXPRESSION: ClipExpressionGraph,
    Task.DETAIL: DetailGraph,
}


def _to_shares(image: Tensor) -> Tensor:
    return image.float().permute(0, 3, 1, 2) / 255


def _layers(edit: Retouch) -> Tensors:
    """Channels first, as the engine works on them."""
    layers = edit._replace(tint=255 * edit.tint, correction=None)._asdict()
    return {name: maps for name, maps in layers.items() if maps is not None}


def graph_modules(model: TrainedModel) -> dict[str, nn.Module]:
    modules: dict[str, nn.Module] = {
        "content_encoder": ContentGraph(model),
        "style_encoder": StyleGraph(model),
        "generator": GeneratorGraph(model),
    }
    if model.reader:
        modules["reader"] = ReaderGraph(model.reader)
    if model.recogniser:
        modules["recogniser"] = RecogniserGraph(model.recogniser)
    if model.interpreter:
        modules["interpreter"] = InterpreterGraph(model.interpreter)
    if model.retouch:
        modules |= {last_graph(task): kind(model.retouch) for task, kind in RETOUCH_GRAPHS.items()}
    return {name: module.eval() for name, module in modules.items()}


def task_modules(model: TrainedModel) -> dict[Task, nn.Module]:
    graphs = graph_modules(model)
    return {task: graphs[last_graph(task)] for task in model.manifest().tasks} | {
        Task.FRAME: TranslationGraph(model, frame=True).eval(),
        Task.LAYERS: TranslationGraph(model, frame=False).eval(),
    }


def task_inputs(model: TrainedModel, image: Tensor) -> dict[Task, Tensors]:
    """`example_inputs`, for each task."""
    inputs = example_inputs(model, image)
    generating = inputs["generator"] | {"image": image}
    del generating["content"]
    given = {task: inputs[last_graph(task)] for task in model.manifest().tasks}
    return given | {Task.FRAME: generating, Task.LAYERS: generating}


def example_inputs(model: TrainedModel, image: Tensor) -> dict[str, Tensors]:
    """Inputs for each graph, around a uint8 NHWC batch whose sides suit the network."""
    config, rng = model.network.config, torch.Generator().manual_seed(0)
    domain, present = torch.rand(2, len(image), config.domain_dim, generator=rng)
    generating = ContentGraph(model)(image) | {
        "domain": domain.clone(),
        "style": torch.randn(len(image), config.style_dim, generator=rng),
    }
    if config.edits:
        generating |= {"image": image, "present": present.clone()}

    def sized(task: Task) -> Tensors:
        size = model.manifest().usual_size(task)[::-1]
        view = nn.functional.interpolate(image.permute(0, 3, 1, 2), size)
        return {"image": view.permute(0, 2, 3, 1).contiguous()}

    inputs = {
        "content_encoder": {"image": image},
        "style_encoder": {"image": image},
        "generator": generating,
        "reader": sized(Task.READ),
        "recogniser": sized(Task.RECOGNISE),
        "interpreter": {
            "tokens": torch.randn(len(image), image.shape[1], TOKEN_DIM, generator=rng)
        },
    }
    if model.retouch:
        asked = {"amounts": domain.clone()}
        smiling = sized(Task.EXPRESSION) | asked | {"present": present.clone()}
        guide = ExpressionGraph(model.retouch)(**smiling)["guide"]
        inputs |= {
            "bounds": sized(Task.BOUNDS) | asked,
            "dye": sized(Task.DYE) | asked | {"style": generating["style"]},
            "expression": smiling,
            "clip_expression": smiling,
            "detail": sized(Task.DETAIL) | {"guide": guide},
        }
    return inputs
