"""Model requirements of the gradient methods, importable without torch.

Each function raises `NotApplicableError` if the model does not meet its requirement.
"""

from typing import TYPE_CHECKING

from heartglass.errors import HeartglassError, require_extra
from heartglass.explainers.context import NotApplicableError
from heartglass.models.model import Model

if TYPE_CHECKING:
    from heartglass.explainers.gradient.scorer import GraphScorer, Scorer


def _require_white_box(model: Model) -> None:
    if not any(hasattr(model.network, inside) for inside in ("graph", "module")):
        raise NotApplicableError(
            "it is a plain function or has `preprocess`, so its gradients and layers are hidden."
        )
    try:
        require_extra("torch", "torch", "looking inside a network")
    except HeartglassError as error:
        raise NotApplicableError(f"{error}.") from error


def require_gradients(model: Model) -> Scorer:
    _require_white_box(model)
    from heartglass.explainers.gradient.scorer import get_scorer

    return get_scorer(model)


def require_graph(model: Model) -> GraphScorer:
    _require_white_box(model)
    from heartglass.explainers.gradient.scorer import get_graph_scorer

    return get_graph_scorer(model)


def require_relus(model: Model) -> None:
    if not any(
        step.op == "Relu" and any(step.signal_dependent)
        for step in require_graph(model).torch_graph.nodes
    ):
        raise NotApplicableError("guiding changes the gradient at ReLUs, and it has none.")


def require_convolutions(model: Model) -> None:
    if not require_graph(model).get_time_axis_index().find_last_feature_maps(min_length=2):
        raise NotApplicableError("it has no convolutional layer with a time axis.")


def require_convolutions_and_relus(model: Model) -> None:
    require_convolutions(model)
    require_relus(model)


def require_pooled_linear_head(model: Model) -> None:
    require_convolutions(model)
    from heartglass.explainers.gradient.layer_selection import find_pooled_layers

    find_pooled_layers(require_graph(model).get_time_axis_index())


def require_lrp_rules(model: Model) -> None:
    program = require_graph(model).torch_graph
    from heartglass.runtime.torch_graph import operators

    supported = {"Div", "Softmax", "LogSoftmax"}.union(
        operators.AFFINE,
        operators.ELEMENTWISE,
        operators.MAXIMA,
        operators.NORMS,
        operators.PRODUCTS,
    )
    if unsupported := {step.op for step in program.nodes if any(step.signal_dependent)} - supported:
        raise NotApplicableError(
            f"there is no relevance rule for {', '.join(sorted(unsupported))}."
        )


def require_attention(model: Model) -> None:
    timeline = require_graph(model).get_time_axis_index()
    if not any(map(timeline.is_attention, timeline.torch_graph.nodes)):
        raise NotApplicableError(
            "it has no attention layer, that is, no softmax across time or tokens."
        )
