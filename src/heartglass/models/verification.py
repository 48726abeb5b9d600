"""Run a network on synthetic inputs, and diagnose mismatches with its card.

A wrong unit or lead order is undetectable here: that requires a labelled cohort.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, get_args

import numpy as np

from heartglass.errors import HeartglassError
from heartglass.models.card import Card, Layout
from heartglass.models.model import Model
from heartglass.models.synthetic_inputs import (
    EXAMPLE_BATCH_SIZE,
    generate_example_inputs,
    generate_example_tables,
)
from heartglass.runtime.backends import create_onnx_network
from heartglass.runtime.onnx_file import (
    get_declared_shape,
    list_inputs,
    parse_graph,
    set_batch_size,
)

_EXTREME_GAINS = (30, -30, 1000, -1000)
_RESHAPE_OPS = ("Identity", "Reshape", "Squeeze", "Unsqueeze", "Flatten")


class OutputShapeError(HeartglassError):
    """The selected output is not one score per label, though another output may be."""


def verify_model(model: Model) -> None:
    """Raise a `HeartglassError` that describes any mismatch between the network and its card."""
    card, inputs = model.card, generate_example_inputs(model)
    batch_outputs = _run_network(model, inputs)
    if not _has_score_per_label(batch_outputs, card):
        raise OutputShapeError(
            f"for {EXAMPLE_BATCH_SIZE} ECGs the network returned shape {batch_outputs.shape}, "
            f"but there are {len(card.labels)} labels. Give one label for each column, or select "
            "another output with output=."
        )
    if batch_outputs.dtype.kind not in "fiub" or not np.isfinite(batch_outputs).all():
        raise HeartglassError(
            "the network returned something other than finite numbers for an ordinary ECG. "
            f"Check its weights, and that it takes {card.unit}."
        )
    batch_outputs = batch_outputs.reshape(EXAMPLE_BATCH_SIZE, -1).astype(float)
    single_output = _run_network(model, tuple(x[-1:] for x in inputs)).ravel()
    if single_output.shape != batch_outputs[-1].shape or not np.allclose(
        single_output, batch_outputs[-1], rtol=0, atol=1e-5 + 1e-3 * np.abs(batch_outputs).max()
    ):
        raise HeartglassError(
            "the network scores the same ECG differently alone and in a batch. Turn off dropout "
            "and batch statistics, and check that its first axis is the batch."
        )
    if card.is_variable_length:
        shortest = _replace_card_fields(model, seconds=card.min_seconds)
        if not _matches_card(shortest):
            raise HeartglassError(
                f"the network fails on {card.min_seconds:g} s of signal. "
                "Raise min_seconds, or leave it out."
            )
    if model.is_classifier:
        _check_output_kind(model, inputs, batch_outputs)


def repair_batch_size(model: Model) -> Model:
    """Fix the batch size of a graph that declares a dynamic batch axis but hard-codes a size."""
    graph = getattr(model.network, "graph", None)
    if graph is None or _matches_card(model):
        return model
    device = str(getattr(model.network, "device", "cpu"))
    for batch_size in (1, 2):
        fixed = replace(
            model, network=create_onnx_network(set_batch_size(graph, batch_size), device=device)
        )
        if _matches_card(fixed):
            return fixed
    return model


def _run_network(model: Model, inputs: tuple[np.ndarray, ...]) -> np.ndarray:
    try:
        return np.asarray(model.network(*inputs))
    except HeartglassError:
        raise
    except Exception as error:  # The user's network may raise anything.
        shapes = " and ".join(str(x.shape) for x in inputs)
        cause = " ".join(str(error).split())[:300]
        raise HeartglassError(
            f"the network fails on input of shape {shapes} ({type(error).__name__}: {cause}). "
            + _suggest_remedy(model)
        ) from error


def _has_score_per_label(outputs: np.ndarray, card: Card) -> bool:
    actual_shape, expected_shape = outputs.shape, (EXAMPLE_BATCH_SIZE, len(card.labels))
    return [n for n in actual_shape if n != 1] == [n for n in expected_shape if n != 1]


def _replace_card_fields(model: Model, **fields: Any) -> Model:
    return replace(model, card=model.card.model_copy(update=fields))


def _matches_card(model: Model) -> bool:
    try:
        return _has_score_per_label(
            np.asarray(model.network(*generate_example_inputs(model))), model.card
        )
    except Exception:  # The user's network may raise anything.
        return False


def _iter_card_variants(model: Model) -> Iterator[tuple[str, Model]]:
    card = model.card
    for layout in get_args(Layout):
        if layout != card.layout and (layout != "NT" or len(card.leads) == 1):
            yield (
                f'It runs with layout="{layout}": pass that.',
                _replace_card_fields(model, layout=layout),
            )
    for lead_count in (12, 8, 1, 2, 3, 6):
        advice = f"It runs with {lead_count} leads, but leads names {len(card.leads)}."
        yield (
            advice,
            _replace_card_fields(
                model, leads=("",) * lead_count, mean=0, sd=1, clip_min=None, clip_max=None
            ),
        )
    for column_count in range(9):
        advice = (
            f"It runs with a second input of {column_count} columns: name them, as in "
            'tabular=["age", "male"].'
        )
        yield (
            advice if column_count else "It takes no second input: leave out tabular.",
            _replace_card_fields(model, tabular=(None,) * column_count),
        )


def _suggest_remedy(model: Model) -> str:
    for advice, alternative in _iter_card_variants(model):
        if _matches_card(alternative):
            return advice
    general_advice = (
        f"Check fs and seconds, which give {model.card.samples} samples, leads and layout."
    )
    if graph := getattr(model.network, "graph", None):
        shapes = [get_declared_shape(value) for value in list_inputs(parse_graph(graph))]
        return f"The graph declares {' and '.join(map(str, shapes))}. {general_advice}"
    return general_advice


def _check_output_kind(model: Model, inputs: tuple[np.ndarray, ...], outputs: np.ndarray) -> None:
    card, is_multilabel = model.card, outputs.shape[1] > 1
    sum_to_one = (
        is_multilabel and outputs.min() >= 0 and np.allclose(outputs.sum(axis=1), 1, atol=1e-4)
    )
    extremes = np.concatenate([outputs, _run_amplified(model, inputs)])
    bounded = extremes.min() >= -1e-6 and extremes.max() <= 1 + 1e-6
    if card.outputs == "probabilities":
        if outputs.min() < -1e-6 or outputs.max() > 1 + 1e-6:
            outside = outputs.flat[np.abs(outputs - 0.5).argmax()]
            raise HeartglassError(
                f'outputs is "probabilities", but the network returned {outside:.3g}. '
                'Pass outputs="logits", or "values" for a regression.'
            )
        if not bounded and _find_last_operator(model, inputs) in ("Gemm", "MatMul", "Addmm"):
            raise HeartglassError(
                'outputs is "probabilities", but the network ends in a linear layer. '
                'Pass outputs="logits", or "values" for a regression.'
            )
        if card.softmax and not sum_to_one:
            raise HeartglassError(
                "softmax is set, but the network's probabilities do not sum to 1. Leave it out."
            )
        return
    # Small logits can fall in [0, 1] by chance, but they do not saturate at exactly 0 or 1.
    reaches_bound = np.abs(extremes[len(outputs) :] - 0.5).max(initial=0) > 0.4999
    saturates = bounded and reaches_bound and np.abs(outputs - 0.5).max() < 0.5
    if sum_to_one or saturates or (bounded and _find_last_operator(model, inputs) == "Sigmoid"):
        raise HeartglassError(
            'outputs is "logits", but the network behaves as if it ends in a '
            f'{"softmax" if sum_to_one else "sigmoid"}. Pass outputs="probabilities".'
        )
    if (
        is_multilabel
        and not card.softmax
        and np.allclose(np.logaddexp.reduce(outputs, 1), 0, atol=1e-5)
    ):
        raise HeartglassError(
            "the network returns log-probabilities of labels that exclude each other. "
            "Pass softmax=True."
        )


def _run_amplified(model: Model, inputs: tuple[np.ndarray, ...]) -> np.ndarray:
    """The finite outputs for heavily amplified signals; empty if the network raises."""
    amplified = [np.concatenate([gain * inputs[0][:1] for gain in _EXTREME_GAINS])]
    try:
        with np.errstate(all="ignore"):
            outputs = model.network(
                *amplified, *generate_example_tables(model.card, len(_EXTREME_GAINS))
            )
        outputs = np.reshape(outputs, (len(_EXTREME_GAINS), len(model.labels))).astype(float)
    except Exception:
        return np.empty((0, len(model.labels)))
    return outputs[np.isfinite(outputs).all(axis=1)]


def _find_last_operator(model: Model, inputs: tuple[np.ndarray, ...]) -> str | None:
    """The last operator other than a reshape, or None if the network cannot be inspected."""
    network: Any = model.network
    if hasattr(network, "graph"):
        graph = parse_graph(network.graph).graph
        producers = {name: node for node in graph.node for name in node.output}
        node = producers.get(graph.output[0].name)
        while node is not None and node.op_type in _RESHAPE_OPS:
            node = producers.get(node.input[0])
        return node and node.op_type
    if hasattr(network, "module"):
        import torch

        with torch.enable_grad():
            tensors = [torch.tensor(x[:1], device=network.device).requires_grad_() for x in inputs]
            try:
                last = network.forward(*(x.clone() for x in tensors)).grad_fn
            except RuntimeError:  # The module breaks autograd, for example by calling NumPy.
                return None
        while last is not None and last.name().startswith(("View", *_RESHAPE_OPS)):
            last = last.next_functions[0][0]
        return last and last.name().partition("Backward")[0]
    return None
