"""Scores of an ECG with subsets of its parts replaced by a baseline."""

from collections.abc import Callable
from functools import cached_property, partial

import numpy as np
from scipy import sparse

from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps
from heartglass.explainers.partition import Partition
from heartglass.explainers.tabular_parts import TabularParts
from heartglass.models.model import Model
from heartglass.models.preprocessing import build_local_normalizer, normalize_windows
from heartglass.runtime import Network, OnnxNetwork
from heartglass.runtime.incremental.network import IncrementalNetwork
from heartglass.runtime.network import get_thread_count, run_in_batches

_MAX_COMPONENT_SAMPLES = 1 << 25
_BATCH_SAMPLES = 1 << 21
_MASKS_PER_THREAD = 64
# With fewer parts, building the incremental graph takes longer than it saves.
_MIN_INCREMENTAL_PARTS = 64


class MaskedScorer:
    """Maps keep-masks (n, parts) to scores (n, labels). `baseline` replaces the removed parts.

    The model's preprocessing is linear, so each part is preprocessed once, and a batch of inputs is
    the full signal minus one matrix product. `passes` estimates the number of masks. If
    `is_occlusion`, most masks remove one part, so only its receptive field is recomputed. The parts
    of `tabular` follow those of `partition` in a mask.
    """

    def __init__(
        self,
        model: Model,
        ecg: Ecg,
        partition: Partition,
        baseline: np.ndarray,
        *,
        passes: int,
        is_occlusion: bool = False,
        tabular: TabularParts | None = None,
    ) -> None:
        self._tabular = tabular if tabular and tabular.names else None
        signal = interpolate_gaps(ecg.signal)
        self._ecg, self._partition, self._is_occlusion = ecg, partition, is_occlusion
        self._signal = model.condition_signals(signal, ecg.fs, ecg.leads)
        self._model = model.compile_for_job(self._signal[None], [ecg], passes)
        mixing = model.compute_lead_matrix(ecg.leads) @ partition.derivation_matrix
        is_used = mixing.any(axis=0)
        self._mixing, self._group_indices = mixing[:, is_used], partition.group_indices[is_used]
        self._residual = (signal - baseline).astype(np.float32)[partition.sources[is_used]]
        self._windows = model.split_windows(self._signal.shape[1])

    def __call__(self, keep: np.ndarray) -> np.ndarray:
        components, networks, normalizers = self._components, self._networks, self._normalizers

        def score_masks(masks: np.ndarray) -> np.ndarray:
            model, part_count = self._model, len(self._partition)
            signals = self._build_signals(masks[:, :part_count], components)
            table = (
                self._tabular.build_table(masks[:, part_count:]) if self._tabular else [self._ecg]
            )
            window_inputs = (
                model.arrange_inputs(normalize(signals[..., window]), table)
                for normalize, window in zip(normalizers, self._windows, strict=True)
            )
            outputs = (
                network(*inputs) for network, inputs in zip(networks, window_inputs, strict=True)
            )
            return model.aggregate_windows(
                np.stack([model.decode_output(output) for output in outputs])
            )

        batch_size = max(_BATCH_SAMPLES // self._signal.size, 1)
        # Only ONNX Runtime is known to be thread-safe and to start no threads of its own.
        parallel = isinstance(self._model.network, OnnxNetwork)
        if parallel:
            batch_size = min(batch_size, _MASKS_PER_THREAD, -(-len(keep) // get_thread_count()))
        order = np.arange(len(keep))
        if self._is_occlusion:  # Each batch then changes one short span.
            by_segment = keep[:, : len(self._partition)].reshape(-1, *self._partition.shape)
            order = by_segment.all(axis=1).argmin(axis=1).argsort(kind="stable")
        scores = run_in_batches(score_masks, [keep[order]], batch_size, parallel=parallel)
        return scores[order.argsort()]

    def _build_signals(self, keep: np.ndarray, components: np.ndarray | None) -> np.ndarray:
        """Return preprocessed signals (n, leads, samples)."""
        sources, segment_count = len(self._residual), self._partition.shape[1]
        removed = ~keep.reshape(len(keep), -1, segment_count)[:, self._group_indices].reshape(
            -1, segment_count
        )
        if components is None:
            residual = self._filter_residual(removed)
        else:
            # Block-diagonal, since a source is affected only by its own parts. A sparse product
            # also starts no BLAS threads, which would busy-wait while the network runs.
            rows, columns = np.nonzero(removed)
            ones, columns = np.ones(len(rows), np.float32), columns + rows % sources * segment_count
            shape = (len(removed), len(components))
            residual = sparse.csr_array((ones, (rows, columns)), shape) @ components
        signals = self._mixing @ residual.reshape(len(keep), sources, -1)
        return np.subtract(self._signal, signals, out=signals)

    def _filter_residual(
        self, removed: np.ndarray, sources: np.ndarray | None = None
    ) -> np.ndarray:
        """Filter the residual in the segments that each row of `removed` (rows, segments) selects.

        `sources` has the source of each row; by default the rows cycle through the sources.
        """
        sources = np.arange(len(removed)) % len(self._residual) if sources is None else sources

        def filter_rows(rows: np.ndarray) -> np.ndarray:
            selected = self._residual[sources[rows]] * np.take(
                removed[rows], self._partition.segment_indices, axis=1
            )
            return self._model.filter(selected, self._ecg.fs)

        residual = np.zeros((len(removed), self._signal.shape[1]), np.float32)
        if len(rows := np.flatnonzero(removed.any(axis=1))):
            batch_size = max(_BATCH_SAMPLES // self._ecg.samples, 1)
            residual[rows] = run_in_batches(filter_rows, [rows], batch_size)
        return residual

    @cached_property
    def _components(self) -> np.ndarray | None:
        """The filtered residual of each (source, segment); None for occlusion or if too large."""
        sources, segment_count = len(self._residual), self._partition.shape[1]
        if (
            self._is_occlusion
            or sources * segment_count * self._signal.shape[1] > _MAX_COMPONENT_SAMPLES
        ):
            return None
        unit_masks = np.tile(np.eye(segment_count, dtype=bool), (sources, 1))
        return self._filter_residual(unit_masks, np.repeat(np.arange(sources), segment_count))

    @cached_property
    def _normalizers(self) -> list[Callable[[np.ndarray], np.ndarray]]:
        card = self._model.card
        if not self._is_occlusion:
            return [partial(normalize_windows, card)] * len(self._windows)
        return [build_local_normalizer(card, self._signal[None, :, w]) for w in self._windows]

    @cached_property
    def _networks(self) -> list[Network | IncrementalNetwork]:
        model = self._model
        if not self._is_occlusion or len(self._partition) < _MIN_INCREMENTAL_PARTS:
            return [model.network] * len(self._windows)
        reference_inputs = (
            model.build_inputs(self._signal[None, :, w], [self._ecg]) for w in self._windows
        )
        return [
            IncrementalNetwork(model.network, inputs, model.card.layout.index("T"))
            for inputs in reference_inputs
        ]
