"""A model's input, preprocessing and outputs in sentences, for reports and the command line."""

from heartglass.models.adapters import PreprocessedNetwork
from heartglass.models.card import Card
from heartglass.models.covariates import list_required_demographics
from heartglass.models.model import Model

_EXCLUSION_NAMES = {"paced": "paced ECGs", "poor-quality": "ECGs of poor quality"}
_POOLING_NAMES = {"max": "maximum", "mean": "mean output", "mean-logit": "mean logit"}


def describe_model(model: Model) -> dict[str, str]:
    """Return a sentence for each topic that applies."""
    card = model.card
    duration = f"{card.min_seconds:g} to " if card.min_seconds else ""
    steps = _list_preprocessing_steps(card)
    if isinstance(model.network, PreprocessedNetwork):
        steps.append("the user's preprocess function")
    required = list_required_demographics(card)
    limits = {"under": card.min_age, "over": card.max_age}
    exclusions = [f"ages {side} {age:g}" for side, age in limits.items() if age]
    exclusions += [_EXCLUSION_NAMES[name] for name in card.exclusions]
    exclusions += [f"ECGs that lack {' or '.join(required)}"] * bool(required)
    topics = {
        "Input": f"{', '.join(card.leads)}; {duration}{card.seconds:g} s at {card.fs:g} Hz, "
        f"in units of {card.unit}",
        "Preprocessing": "; then ".join(steps) or "resampling only",
        "Tabular inputs": ", ".join(c.name for c in card.tabular),
        "Longer records": _describe_windows(model),
        "Excludes": ", ".join(exclusions),
        "Calibration": _describe_calibration(card),
    }
    return {topic: f"{text}." for topic, text in topics.items() if text}


def _list_preprocessing_steps(card: Card) -> list[str]:
    widths = " and ".join(map(str, card.median_baseline_samples))
    steps = [
        card.decimation and f"1 in {card.decimation} samples of {card.decimation * card.fs:g} Hz",
        card.baseline_seconds and f"a moving mean of ±{card.baseline_seconds:g} s subtracted",
        card.highpass_hz and f"a high-pass filter at {card.highpass_hz:g} Hz",
        card.lowpass_hz and f"a low-pass filter at {card.lowpass_hz:g} Hz",
        card.notch_hz and f"a notch at {card.notch_hz:g} Hz",
        widths and f"a running median of {widths} samples subtracted",
        (card.clip_min, card.clip_max) != (None, None) and "clipping",
        card.normalise and f"a {card.normalise} z-score",
        (card.mean, card.sd) != (0, 1) and "scaling by a fixed mean and SD",
        card.padding and f"zero-padding to {card.samples} samples",
    ]
    return [step for step in steps if isinstance(step, str) and step]


def _describe_windows(model: Model) -> str:
    card = model.card
    spacing = f"every {card.stride_seconds:g} s" if card.stride_seconds else "that cover it"
    rules = dict.fromkeys(map(model.get_pooling_rule, model.labels))
    pooling = _POOLING_NAMES[card.pooling] if card.pooling else " or ".join(rules)
    return f"windows {spacing}, pooled by {pooling}"


def _describe_calibration(card: Card) -> str:
    if not card.uncalibrated:
        return ""
    count = len(card.uncalibrated)
    return (
        f"{count} of {len(card.labels)} outputs are uncalibrated scores with no published "
        "threshold. `heartglass calibrate` fits a probability and a threshold on a labelled cohort"
    )
