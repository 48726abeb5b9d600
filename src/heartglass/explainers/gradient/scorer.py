"""A model's score as a differentiable torch function."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from heartglass.ecg import Ecg
from heartglass.errors import HeartglassError
from heartglass.explainers.context import NotApplicableError
from heartglass.models import preprocessing, synthetic_inputs
from heartglass.models.card import Card
from heartglass.models.covariates import build_tabular_inputs
from heartglass.models.model import Model
from heartglass.models.serialization import export_graph
from heartglass.runtime import OnnxNetwork
from heartglass.runtime.onnx_file import extract_subgraph
from heartglass.runtime.probe import MAX_RESOLVED_LOGIT, are_outputs_close
from heartglass.runtime.torch_graph.executor import BackwardRule, TensorsByName, TorchGraph
from heartglass.runtime.torch_graph.operators import RESHAPING
from heartglass.runtime.torch_graph.time_axes import TimeAxisIndex

# The batch size is limited so that the largest activation fits in the processor's cache.
_LAYER_BYTES = {"cpu": 1 << 20}
_LAYER_BYTES_ON_ACCELERATOR = 1 << 26
_MAX_BATCH_SIZE = 256
# Rounding error is about 1e-6 on a CPU and 1e-3 in TF32; a wrong graph differs far more.
_TOLERANCE = {"cpu": 1e-3}
_TOLERANCE_ON_ACCELERATOR = 2e-2
_MIN_PROBABILITY = 1e-7

_GRAPH_SCORER_CACHE: WeakKeyDictionary[Model, GraphScorer | str] = WeakKeyDictionary()


class Scorer:
    """Scores normalised windows (rows, leads, samples). Each table has `rows` rows or one.

    This base class calls the torch module directly: the fallback if its graph cannot be exported.
    """

    def __init__(self, model: Model) -> None:
        self.card: Card = model.card
        self.network = model.network
        self.device = torch.device(getattr(model.network, "device", "cpu"))
        self.gives_probabilities = self.card.outputs == "probabilities"
        self.softmax = self.card.softmax

    def to_tensor(self, array: np.ndarray | float) -> Tensor:
        return torch.as_tensor(array, dtype=torch.float32, device=self.device)

    def build_inputs(self, windows: Tensor, tables: Sequence[Tensor]) -> list[Tensor]:
        rows = len(windows)
        return [
            preprocessing.apply_layout(self.card, windows),
            *(t.expand(rows, -1) for t in tables),
        ]

    def forward(
        self, windows: Tensor, tables: Sequence[Tensor], rule: BackwardRule | None = None
    ) -> Tensor:
        """Return the network's raw outputs (rows, labels)."""
        # cuDNN has no backward pass for a recurrent layer in evaluation mode.
        cudnn, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
        try:
            # A module may modify its inputs in place.
            copies = [x.clone() for x in self.build_inputs(windows, tables)]
            outputs: Tensor = self.network.forward(*copies)  # type: ignore[attr-defined]
        except RuntimeError as error:
            raise NotApplicableError(f"the module has no gradient ({error}).") from error
        finally:
            torch.backends.cudnn.enabled = cudnn
        if torch.is_grad_enabled() and not outputs.requires_grad:
            raise NotApplicableError("the module detaches its output, so it has no gradient.")
        return outputs.reshape(len(windows), -1)

    def score(self, outputs: Tensor, index: int) -> Tensor:
        """Return the score of label `index` in each row, consistent with `Model.scores`."""
        if self.gives_probabilities and not self.softmax:
            return torch.logit(outputs[:, index], _MIN_PROBABILITY)
        if self.gives_probabilities:
            outputs = outputs.clamp(min=torch.finfo().tiny).log()
        if not self.softmax:
            return outputs[:, index]
        others = torch.cat([outputs[:, :index], outputs[:, index + 1 :]], dim=1)
        return outputs[:, index] - others.logsumexp(dim=1)

    def get_batch_size(self, samples: int) -> int:
        # Layer shapes are unknown here. A first layer is rarely wider than 32 channels.
        return self._fit_batch_to_cache(32 * samples)

    def _fit_batch_to_cache(self, elements: int) -> int:
        budget = _LAYER_BYTES.get(self.device.type, _LAYER_BYTES_ON_ACCELERATOR)
        return max(1, min(_MAX_BATCH_SIZE, budget // (4 * elements)))

    def split_batches(
        self, windows: Tensor, tables: Sequence[Tensor], batch_size: int | None = None
    ) -> Iterator[tuple[Tensor, list[Tensor]]]:
        batch_size = batch_size or self.get_batch_size(windows.shape[-1])
        for start in range(0, len(windows), batch_size):
            rows = slice(start, start + batch_size)
            yield windows[rows], [t if len(t) == 1 else t[rows] for t in tables]

    def compute_scores(self, windows: Tensor, tables: Sequence[Tensor], index: int) -> Tensor:
        with torch.no_grad():
            batches = self.split_batches(windows, tables)
            return torch.cat([self.score(self.forward(*batch), index) for batch in batches])

    @torch.enable_grad()
    def compute_gradients(
        self,
        windows: Tensor,
        tables: Sequence[Tensor],
        index: int,
        rule: BackwardRule | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Return each row's score and its gradient with respect to `windows`."""
        scores, gradients = [], []
        for rows, batch_tables in self.split_batches(windows, tables):
            rows = rows.detach().requires_grad_()
            score = self.score(self.forward(rows, batch_tables, rule), index)
            gradients += compute_derivatives(score.sum(), [rows])
            scores.append(score.detach())
        return torch.cat(scores), torch.cat(gradients)

    def compute_mismatch(self, actual: np.ndarray, expected: np.ndarray) -> float:
        """Return the largest difference from the model's scores, as a multiple of the tolerance."""
        if self.card.outputs == "probabilities":
            # Rounded probabilities cannot resolve large logits.
            actual, expected = np.clip([actual, expected], -MAX_RESOLVED_LOGIT, MAX_RESOLVED_LOGIT)
        tolerance = _TOLERANCE.get(self.device.type, _TOLERANCE_ON_ACCELERATOR)
        return float(np.abs(actual - expected).max() / (tolerance * max(1, np.abs(expected).max())))


class GraphScorer(Scorer):
    """Runs the model's translated graph, which is faster and accepts a backward `rule`."""

    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.graph = export_graph(model)
        examples = synthetic_inputs.generate_example_inputs(model)
        self.torch_graph = TorchGraph(self.graph, examples, str(self.device))
        self._timelines: dict[int, TimeAxisIndex] = {}
        self._trunks: dict[str, OnnxNetwork | None] = {}
        self._remove_output_activation()
        expected = model.decode_output(model.network(*examples))
        if not self._matches_scores(expected):
            # A graph with a dynamic batch axis may still hard-code a batch size in constants.
            self.torch_graph.fixed_batch_size = self.torch_graph.fixed_batch_size or 1
            if not self._matches_scores(expected):
                raise HeartglassError("its translated graph gives other outputs than it does.")

    def _remove_output_activation(self) -> None:
        """Remove a final sigmoid or softmax, whose gradient vanishes when it saturates."""
        program, labels = self.torch_graph, len(self.card.labels)
        last = program.find_producer(program.output)
        while last is not None and last.op in RESHAPING:
            last = program.find_producer(last.inputs[0])
        output_activations = (
            ("Sigmoid", "Softmax") if self.gives_probabilities else ("LogSoftmax",) * self.softmax
        )
        if (
            last is not None
            and last.op in output_activations
            and (last.op == "Sigmoid" or labels > 1)
        ):
            program.nodes[program.nodes.index(last)] = replace(last, op="Identity", attributes={})
            self.gives_probabilities, self.softmax = False, last.op != "Sigmoid"

    def _build_example_inputs(self, samples: int | None = None) -> tuple[Tensor, list[Tensor]]:
        windows = preprocessing.normalize_windows(
            self.card, synthetic_inputs.generate_example_windows(self.card)[..., :samples]
        )
        return self.to_tensor(windows), [
            self.to_tensor(t) for t in synthetic_inputs.generate_example_tables(self.card)
        ]

    def _matches_scores(self, expected: np.ndarray) -> bool:
        try:
            with torch.no_grad():
                outputs = torch.cat(
                    [self.forward(*p) for p in self.split_batches(*self._build_example_inputs())]
                )
            actual = torch.stack([self.score(outputs, k) for k in range(expected.shape[1])], dim=1)
        except RuntimeError, IndexError:
            return False
        return self.compute_mismatch(actual.cpu().numpy(), expected) <= 1

    def get_time_axis_index(self, samples: int | None = None) -> TimeAxisIndex:
        samples = samples or self.card.samples
        if samples not in self._timelines:
            inputs = self.build_inputs(*self._build_example_inputs(samples))
            padding, _ = preprocessing.compute_padding(self.card, samples)
            self._timelines[samples] = TimeAxisIndex(
                self.torch_graph, inputs, self.card.layout.index("T"), offset=-padding
            )
        return self._timelines[samples]

    def get_batch_size(self, samples: int) -> int:
        shapes = self.get_time_axis_index(samples).shapes
        max_elements = max(
            math.prod(shapes[name]) for name in self.torch_graph.signal_dependent if name in shapes
        )
        return self.torch_graph.fixed_batch_size or self._fit_batch_to_cache(max_elements)

    def split_cohort_batches(
        self, conditioned: np.ndarray, ecgs: Sequence[Ecg]
    ) -> Iterator[tuple[Tensor, list[Tensor]]]:
        """Normalise one window of each ECG and split them into batches for `run_layers_onnx`."""
        windows = self.to_tensor(preprocessing.normalize_windows(self.card, conditioned))
        tables = [
            self.to_tensor(table) for table in build_tabular_inputs(self.card, ecgs, len(ecgs))
        ]
        # OnnxNetwork splits each chunk into cache-sized batches and runs them in threads.
        batch_size = self.torch_graph.fixed_batch_size or 4 * self.get_batch_size(windows.shape[-1])
        return self.split_batches(windows, tables, batch_size)

    def build_feeds(self, windows: Tensor, tables: Sequence[Tensor]) -> TensorsByName:
        return self.torch_graph.build_feeds(self.build_inputs(windows, tables))

    def run_layers(self, feeds: TensorsByName, names: Sequence[str]) -> TensorsByName:
        """Return the intermediate tensors `names`, detached from autograd."""
        with torch.no_grad():
            return {name: x.detach() for name, x in self.torch_graph.run(feeds, names).items()}

    def run_layers_onnx(self, feeds: TensorsByName, names: Sequence[str]) -> TensorsByName:
        """`run_layers` through ONNX Runtime, which has a higher startup cost but runs faster."""
        name, rows = names[0], self.torch_graph.fixed_batch_size or 1
        batch_first = self.get_time_axis_index().shapes[name][0] == rows
        if len(names) > 1 or not batch_first or self.device.type != "cpu":
            return self.run_layers(feeds, names)
        if name not in self._trunks:
            self._trunks[name] = self._build_trunk(feeds, name)
        if (trunk := self._trunks[name]) is None:
            return self.run_layers(feeds, names)
        return {name: torch.from_numpy(trunk(*(x.numpy() for x in feeds.values())))}

    def _build_trunk(self, feeds: TensorsByName, name: str) -> OnnxNetwork | None:
        """Build the ONNX graph up to layer `name`; None if it differs from the torch graph."""
        sample_feeds = {
            key: x[: self.torch_graph.fixed_batch_size or 3] for key, x in feeds.items()
        }
        trunk = OnnxNetwork(extract_subgraph(self.graph, name))
        try:
            actual = trunk(*(x.numpy() for x in sample_feeds.values()))
        except Exception:  # ONNX Runtime's errors share no base class.
            return None
        return (
            trunk
            if are_outputs_close(actual, self.run_layers(sample_feeds, [name])[name].numpy())
            else None
        )

    def run_head(self, feeds: TensorsByName, rows: int, rule: BackwardRule | None = None) -> Tensor:
        """Return the outputs (rows, labels) from `feeds`: the inputs and any precomputed layers."""
        (outputs,) = self.torch_graph.run(feeds, [self.torch_graph.output], rule).values()
        return outputs.reshape(-1, len(self.card.labels))[:rows]

    def forward(
        self, windows: Tensor, tables: Sequence[Tensor], rule: BackwardRule | None = None
    ) -> Tensor:
        return self.run_head(self.build_feeds(windows, tables), len(windows), rule)


def compute_derivatives(
    scalar: Tensor, tensors: Sequence[Tensor], *, retain_graph: bool = False
) -> list[Tensor]:
    """Return the gradient of `scalar` for each tensor; zero where it is independent of it."""
    if not scalar.requires_grad:
        return [torch.zeros_like(tensor) for tensor in tensors]
    return list(
        torch.autograd.grad(scalar, tensors, retain_graph=retain_graph, materialize_grads=True)
    )


def get_graph_scorer(model: Model) -> GraphScorer:
    """Return the model's `GraphScorer`, which is built and verified once per model."""
    if model not in _GRAPH_SCORER_CACHE:
        try:
            _GRAPH_SCORER_CACHE[model] = GraphScorer(model)
        except HeartglassError as error:
            _GRAPH_SCORER_CACHE[model] = str(error)
    cached = _GRAPH_SCORER_CACHE[model]
    if isinstance(cached, str):
        raise NotApplicableError(cached)
    return cached


def get_scorer(model: Model) -> Scorer:
    """Return the `GraphScorer`, or fall back to a `Scorer` of the torch module."""
    try:
        return get_graph_scorer(model)
    except NotApplicableError:
        if not hasattr(model.network, "module"):
            raise
    scorer = Scorer(model)
    card = model.card
    windows = scorer.to_tensor(
        preprocessing.normalize_windows(card, synthetic_inputs.generate_example_windows(card, 1))
    )
    scorer.compute_gradients(
        windows, [scorer.to_tensor(t) for t in synthetic_inputs.generate_example_tables(card, 1)], 0
    )
    return scorer
