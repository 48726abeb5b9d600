"""Labelled beat sequences for the rhythm network: (leads, beats, features and then labels)."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

from heartglass.datasets.layouts import challenge, cinc2017, ptbxl
from heartglass.formats import read
from heartglass.runtime import Network
from heartglass.stats.matching import match_events
from heartglass.training.augment import NoiseBank, add_noise
from heartglass.waves.beat_classes import extract_beat_features
from heartglass.waves.beat_rhythm import OUTPUTS, build_network_input
from heartglass.waves.detector import find_peaks, preprocess_signal
from recipes.beats import simulation
from recipes.beats.classification import add_recorded_noise
from recipes.beats.simulation import ECTOPIC, FIBRILLATION, FLUTTER, NORMAL
from recipes.datasets import afpdb, mitdb
from recipes.datasets.rhythm_annotations import read_episodes

_MIN_BEATS, _MATCH_S = 5, 0.15
_LEADS = ["I", "II", "aVF", "V1", "V2", "V5"]
# Records up to this number are held out, as are those whose number % 20 is below 5.
_HOSPITALS = {"chapman100": 517, "georgia100": 0}
# The rhythm of n24 is irregular enough to be AF, so it has no reliable label.
_AFPDB_EXCLUDED = ("n24",)
_UNKNOWN_ECTOPY = (0, np.nan, np.nan, 0)
# The first label that a strip has decides its beats' labels.
_STRIP_LABELS = {
    "AFLT": FLUTTER,
    "AFIB": FIBRILLATION,
    "SVTAC": (0, np.nan, 1, 0),
    **dict.fromkeys(["PAC", "SVARR", "BIGU", "PSVT"], _UNKNOWN_ECTOPY),
    **dict.fromkeys(["PVC", "SARRH", "1AVB", "STACH", "SBRAD", "SR"], NORMAL),
}
# The strips with AV block are kept for testing the red flags.
_EXCLUDED_LABELS = ["2AVB", "3AVB", "PACE"]
_PREMATURE_RR_RATIO, _MIN_CORRELATION, _STEADY_LOG_RATIO = 0.8, 0.9, 0.1
_PART_BEATS = 90


def _build_sequence(
    signal: np.ndarray, detector: Network, reference: np.ndarray | tuple[float, ...]
) -> Iterator[np.ndarray]:
    """`reference` is one row of labels for all beats, or a row per beat that starts with a time."""
    times = find_peaks(signal, detector).beats
    if len(times) < _MIN_BEATS:
        return
    features = extract_beat_features(signal, times)
    if isinstance(reference, np.ndarray):
        matches = match_events(times, reference[:, 0], within=_MATCH_S)
        labels = np.where(matches[:, None] < 0, [np.nan, np.nan, 0, 0], reference[matches, 1:])
    else:
        labels = np.tile(reference, (len(times), 1))
    if reference is _UNKNOWN_ECTOPY:
        rr = np.diff(times, prepend=np.nan)
        references = np.stack([np.full(len(rr), np.nanmedian(rr)), np.roll(rr, 1)])
        is_typical = features.compute_correlation() > _MIN_CORRELATION
        labels[is_typical & (rr < _PREMATURE_RR_RATIO * references.min(axis=0))] = ECTOPIC
        is_steady = (np.abs(np.log(rr / references)) < _STEADY_LOG_RATIO).all(axis=0)
        labels[is_steady & (rr > 0.5)] = NORMAL
    targets = np.broadcast_to(labels, (len(signal), len(times), len(OUTPUTS)))
    inputs = build_network_input(signal, features, times).swapaxes(1, 2)
    # The first beat has no RR interval.
    yield np.concatenate([inputs, targets], axis=2, dtype=np.float16)[:, 1:]


def _split_sequence(sequence: np.ndarray) -> Iterator[np.ndarray]:
    """Parts of about `_PART_BEATS` beats. One with an S beat is repeated, to oversample it."""
    for part in np.array_split(sequence, max(sequence.shape[1] // _PART_BEATS, 1), axis=1):
        yield from [part] * (3 if (part[0, :, OUTPUTS.index("supraventricular")] == 1).any() else 1)


def list_training_strips(data_directory: Path) -> list[pd.DataFrame]:
    """The `path` and the labels of the training records of PTB-XL, Chapman and Georgia."""
    table = ptbxl.read_record_table(data_directory / "ptbxl")
    table = table[table["fold"].isin(ptbxl.TRAIN_FOLDS)]
    tables = [ptbxl.read_label_table(data_directory / "ptbxl", table).assign(path=table["path"])]
    for name, last_development_number in _HOSPITALS.items():
        table = challenge.load_layout(data_directory / name).table
        numbers = table.index.str.lstrip("JSE").astype(int)
        tables.append(table[(numbers % 20 >= 5) & (numbers > last_development_number)])
    return tables


def load_strip_sequences(
    tables: Iterable[pd.DataFrame], per_label: int, detector: Network, bank: NoiseBank
) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    for table in tables:
        labels = table.reindex(columns=[*_EXCLUDED_LABELS, *_STRIP_LABELS]).eq(1)
        first_label = labels[labels.any(axis=1)].idxmax(axis=1)
        for label, reference in _STRIP_LABELS.items():
            limit = per_label // 3 if reference is NORMAL else per_label
            for path in table["path"][first_label.index[first_label == label][:limit]]:
                ecg = read(path).select(_LEADS)
                clean = preprocess_signal(ecg.signal, ecg.fs)[:, None]
                # Flutter is a third as common as AF here, so it is used twice, with other noise.
                for _ in range(1 + (label == "AFLT")):
                    signal = add_noise(clean, bank, rng, probability=0.4, snr_db=(8, 28))[:, 0]
                    yield from _build_sequence(signal, detector, reference)


def load_cinc_sequences(directory: Path, per_label: int, detector: Network) -> Iterator[np.ndarray]:
    table = cinc2017.read_record_table(directory).query("part == 'train' and label != 'NOISY'")
    references = {"AFIB": FIBRILLATION, "NORM": NORMAL}
    for row in table.groupby("label").head(per_label).itertuples():
        ecg, reference = read(row.path), references.get(row.label, (0, np.nan, np.nan, np.nan))
        yield from _build_sequence(preprocess_signal(ecg.signal, ecg.fs), detector, reference)


def load_mitdb_sequences(
    directory: Path, numbers: Iterable[int], detector: Network, bank: NoiseBank
) -> Iterator[np.ndarray]:
    """Each record as recorded and with added noise."""
    rng = np.random.default_rng(0)
    for number in numbers:
        ecg, (times, classes) = read(directory / str(number)), mitdb.read_beats(directory, number)
        labels = np.where(classes[:, None] == "S", ECTOPIC, NORMAL)
        for rhythm, row in (("(AFIB", FIBRILLATION), ("(AFL", FLUTTER)):
            episodes = read_episodes(directory / f"{number}.atr", ecg.fs, ecg.seconds, rhythm)
            labels[np.searchsorted(episodes.ravel(), times) % 2 == 1] = row
        clean = preprocess_signal(ecg.signal, ecg.fs)
        for signal in (clean, add_recorded_noise(clean, bank, rng, snr_db=(3, 20))):
            for sequence in _build_sequence(signal, detector, np.column_stack([times, labels])):
                yield from _split_sequence(sequence)


def load_afpdb_sequences(
    directory: Path, detector: Network, bank: NoiseBank
) -> Iterator[np.ndarray]:
    """Holter recordings without AF, many with frequent ectopy. Beats are labelled by timing."""
    rng = np.random.default_rng(0)
    for name, path in afpdb.load_records(directory)["path"].items():
        if name in _AFPDB_EXCLUDED or (int(name[1:]) + 1) // 2 % 5 == 0:
            continue
        ecg = read(path)
        clean = preprocess_signal(ecg.signal, ecg.fs)
        for signal in (clean, add_recorded_noise(clean, bank, rng, snr_db=(3, 20))):
            for sequence in _build_sequence(signal, detector, _UNKNOWN_ECTOPY):
                yield from _split_sequence(sequence)


def simulate_sequences(
    ptbxl_table: pd.DataFrame, count: int, detector: Network, bank: NoiseBank
) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    is_regular = ptbxl_table["SR"] & ~ptbxl_table[["PAC", "PVC", *_EXCLUDED_LABELS]].any(axis=1)
    paths = rng.permutation(ptbxl_table["path"][is_regular])[: count // 4 + 2]
    candidates = (simulation.extract_patient(read(p).select(["II", "V1", "V5"])) for p in paths)
    patients = [patient for patient in candidates if patient is not None]
    for _ in range(count):
        signal, reference = simulation.RhythmSimulator(patients, rng).simulate()
        signal += rng.uniform(0.002, 0.02) * bank.draw(rng, (2, 1, signal.shape[1]))[:, 0]
        noisy = add_recorded_noise(signal, bank, rng, snr_db=(6, 32))
        yield from _build_sequence(noisy, detector, reference)
