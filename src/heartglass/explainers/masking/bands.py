"""Attribution to frequency bands (Mujkanovic et al., timeXplain)."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np

from heartglass import games
from heartglass.ecg import Ecg
from heartglass.ecg.filters import interpolate_gaps
from heartglass.errors import HeartglassError, check_choice
from heartglass.explainers import cohort_inputs
from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.masking import spectra
from heartglass.explainers.removal import REMOVALS, build_baseline, build_sinus_baseline
from heartglass.explainers.result import Explanation
from heartglass.results import NOT_SERIALIZED
from heartglass.runtime.network import run_in_batches

OPTIONS = ("over", "bands", "edges", "removal", "background")
DEFAULT_BAND_COUNT = 6
_METHODS = ("shapley", "lime", "occlusion")
_MAX_BACKGROUND_ECGS = 8
_BATCH_SAMPLES = 1 << 21


@dataclass(frozen=True, eq=False, kw_only=True)
class BandExplanation(Explanation):
    """`values` are by band, between `edges` in Hz. `traces` is one lead filtered to each band."""

    edges: np.ndarray
    spectrum: spectra.Spectrum = field(repr=False, metadata=NOT_SERIALIZED)
    traces: Ecg = field(repr=False, metadata=NOT_SERIALIZED)


def check_band_options(method: str, options: Mapping[str, Any]) -> None:
    check_choice("method, over bands,", method, _METHODS)
    for name in options:
        check_choice("an option over bands", name, [*OPTIONS, "seed"])
    if "bands" in options and options.get("edges") is not None:
        raise HeartglassError("pass `bands` (a count) or `edges` (in Hz), not both.")


def explain_over_bands(
    context: ExplanationContext,
    target: str,
    method: str,
    *,
    over: str = "bands",
    bands: int = DEFAULT_BAND_COUNT,
    edges: Sequence[float] | None = None,
    removal: str = "band-stop",
    background: Ecg | Iterable[Ecg] | None = None,
) -> BandExplanation:
    """Compute a value for each frequency band, removing it from all leads at once.

    Unless `edges` is given, the `bands` have equal area under the mean spectrum of `background`, or
    else of this ECG. `removal="background"` takes a removed band from those ECGs.
    """
    import pandas as pd

    model, ecg = context.model, context.ecg
    check_choice("removal", removal, ["band-stop", "background", "sinus", *REMOVALS])
    background_ecgs = [] if background is None else cohort_inputs.to_ecg_list(background, 1)
    spectrum, notes = spectra.compute_mean_spectrum([ecg], model.card.leads), []
    if edges is not None:
        band_edges = spectra.extend_edges(edges, ecg.fs / 2)
    elif background_ecgs:
        band_edges = spectra.compute_equal_area_edges(
            spectra.compute_mean_spectrum(background_ecgs, model.card.leads), bands
        )
    else:
        band_edges = spectra.compute_equal_area_edges(spectrum, bands)
        notes.append("The bands fit this ECG alone. To compare ECGs, give edges or a background.")
    below_nyquist = band_edges[:-1] < model.card.fs / 2
    if not below_nyquist.all():
        notes.append(f"The model reads nothing above {model.card.fs / 2:g} Hz, half its rate.")

    background_settings = {}
    if removal == "background":
        sampled = _sample_background(context, background_ecgs)
        baselines = [
            signals[0]
            for background_ecg in sampled
            for signals, _ in model.iter_batches(background_ecg)
        ]
        background_settings["background"] = cohort_inputs.hash_cohort(sampled)
    else:
        if removal == "sinus":
            signal = build_sinus_baseline(context)
        else:
            signal = build_baseline(context, "zero" if removal == "band-stop" else removal)
        baselines = [model.condition_signals(signal, ecg.fs, ecg.leads)]
    game = _build_band_game(
        context, band_edges[: below_nyquist.sum() + 1], baselines
    ).select_labels([model.index(target)])
    seed_option = {} if method == "occlusion" else {"seed": context.seed}
    estimates = games.ESTIMATORS[method](game, **seed_option)
    values, errors = np.zeros((2, len(below_nyquist)))
    values[below_nyquist], errors[below_nyquist] = estimates.values[:, 0], estimates.errors[:, 0]

    names, score = spectra.format_band_names(band_edges), context.scores[model.index(target)]
    display_signal = interpolate_gaps(ecg.select(model.card.leads[:2][-1:]).signal)[0]
    return BandExplanation(
        method=method,
        target=target,
        score=float(score),
        output=float(model.to_outputs(score)),
        values=pd.Series(values, names, name=target),
        errors=pd.Series(errors, names, name=target),
        checks={name: float(check_values[0]) for name, check_values in estimates.checks.items()}
        | {"evaluations": game.evaluation_count * len(baselines)},
        provenance=context.build_provenance(
            over=over, edges=band_edges.tolist(), removal=removal, **background_settings
        ),
        context=context,
        by_lead=False,
        notes=tuple(notes),
        edges=band_edges,
        spectrum=spectrum,
        traces=Ecg(spectra.split_into_bands(display_signal, ecg.fs, band_edges), ecg.fs, names),
    )


def _sample_background(context: ExplanationContext, background_ecgs: list[Ecg]) -> list[Ecg]:
    """Sample up to `_MAX_BACKGROUND_ECGS` background ECGs, excluding the explained one."""
    shuffled = (
        background_ecgs[k]
        for k in np.random.default_rng(context.seed).permutation(len(background_ecgs))
    )
    own_digest = context.ecg.digest()
    sampled = list(
        islice((ecg for ecg in shuffled if ecg.digest() != own_digest), _MAX_BACKGROUND_ECGS)
    )
    if not sampled:
        raise HeartglassError(
            'removal="background" takes removed bands from other ECGs. Pass them as background.'
        )
    return sampled


def _build_band_game(
    context: ExplanationContext, edges: np.ndarray, baselines: list[np.ndarray]
) -> games.Game:
    """Build the game in which a mask's score is its mean over `baselines`.

    The card's filters are linear, so bands are split after them, at the model's sampling rate. This
    prevents leakage between bands through resampling.
    """
    ecg = context.ecg
    signal = context.model.condition_signals(interpolate_gaps(ecg.signal), ecg.fs, ecg.leads)
    model = context.model.compile_for_job(
        signal[None], [ecg], 2 ** (len(edges) - 1) * len(baselines)
    )
    tiled_baselines = [x.take(np.arange(signal.shape[1]), axis=1, mode="wrap") for x in baselines]
    components = [
        spectra.split_into_bands(signal - base, model.card.fs, edges) for base in tiled_baselines
    ]

    def score_masks(keep: np.ndarray) -> np.ndarray:
        masked_signals = (
            base + np.tensordot(keep.astype(np.float32), component, axes=1)
            for base, component in zip(tiled_baselines, components, strict=True)
        )
        restored = (context.restore_masked_inputs(signals, signal) for signals in masked_signals)
        return np.mean([model.evaluate(signals, [ecg]) for signals in restored], axis=0)

    batch_size = max(_BATCH_SAMPLES // signal.size, 1)
    return games.Game(lambda keep: run_in_batches(score_masks, [keep], batch_size), len(edges) - 1)
