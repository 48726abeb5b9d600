"""`train`: a calibrated model of one or more targets, from a user's own cohort."""

import json
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from heartglass.clinical.measurements import measure
from heartglass.clinical.quality import assess_quality
from heartglass.datasets import screening
from heartglass.datasets.cohort import Cohort
from heartglass.datasets.recorded_noise import load_noise_recordings
from heartglass.datasets.registry import load_cohort
from heartglass.datasets.targets import ALL_LABELS, Target
from heartglass.ecg import Ecg
from heartglass.errors import HeartglassError, require_extra
from heartglass.execution.progress import Progress, lock_directory
from heartglass.files import PathLike, format_csv, write_atomically
from heartglass.models.card import Card, make_card
from heartglass.models.loading import load_model
from heartglass.models.model import Model
from heartglass.results import NOT_SERIALIZED, Provenance, Result
from heartglass.runtime import CallableNetwork, OnnxNetwork
from heartglass.stats.agreement import Agreement
from heartglass.stats.calibration import CalibrationMetrics
from heartglass.stats.diagnostic import DiagnosticAccuracy, count_minority_patients
from heartglass.training.data_loading import StoredEcg
from heartglass.training.evaluation import (
    TargetEvaluation,
    build_card_fields,
    evaluate_target,
    list_warnings,
)
from heartglass.training.recipe import Recipe, load_recipe
from heartglass.training.splits import MIN_PATIENTS_PER_CLASS, SPLITS, split_by_patient
from heartglass.training.thresholds import parse_threshold_rule

# The fields of a pretrained model's card that describe its outputs, not its input.
_OUTPUT_CARD_FIELDS = {
    *("outputs", "softmax", "thresholds", "normal_labels", "persistent_labels", "unvalidated"),
    *("uncalibrated", "performance", "label_records", "statement_records"),
    *("label_descriptions", "description"),
}
# "all" takes the labels that this many patients have, and as many lack.
_MIN_PATIENTS_FOR_ALL = 20
_LEAD_SAMPLE_SIZE = 20


@dataclass(frozen=True)
class SplitSize:
    ecgs: int
    patients: int
    cases: int | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Training(Result):
    """`test` is computed on patients not used for the weights, calibration or threshold.

    `targets` has the results of each target. `threshold`, `test` and `calibration` repeat them if
    there is only one. `history` starts with the untrained network as epoch 0.
    `splits` gives each record's split.
    """

    target: str
    threshold: float | None
    threshold_rule: str
    test: DiagnosticAccuracy | Agreement | None
    calibration: CalibrationMetrics | None = field(repr=False)
    targets: dict[str, TargetEvaluation] = field(repr=False)
    parts: dict[str, SplitSize]
    excluded: dict[str, int]
    class_weight: float
    best_epoch: int
    history: tuple[dict[str, float], ...] = field(repr=False)
    notes: tuple[str, ...]
    provenance: Provenance = field(repr=False)
    model: Model = field(metadata=NOT_SERIALIZED)
    splits: pd.Series = field(repr=False, metadata=NOT_SERIALIZED)

    def save(self, folder: PathLike) -> Path:
        """Write the model directory, including this result and the splits."""
        root = self.model.save(folder)
        write_atomically(root / "training.json", json.dumps(self.to_dict(), indent=1) + "\n")
        rows = [{"record": record, "split": split} for record, split in self.splits.items()]
        write_atomically(root / "training-splits.csv", format_csv(rows))
        return root


def train(
    cohort: Cohort | PathLike,
    *,
    target: str | Sequence[str],
    folder: PathLike | None = None,
    recipe: PathLike = "compact",
    start_from: Model | PathLike | None = None,
    noise: PathLike | None = None,
    patient_hashes: bool = False,
    gate: bool = True,
    seed: int = 0,
    progress: bool = False,
    **settings: Any,
) -> Training:
    """A model for a label, a rule ("lvef<=40"), several of them, "all", or a numeric column.

    `settings` replace those of the `recipe`.
    With a `folder` the model is written there, and the same call resumes an interrupted run.
    `start_from` supplies the network and preprocessing instead of the recipe's. `noise` is recorded
    noise to train with. `gate` excludes the ECGs that fail the quality gate. `patient_hashes` lets
    the card recognise training patients by ID, and so lets its holder test any ID.
    """
    config = load_recipe(recipe, **settings)
    rule, recorded = parse_threshold_rule(config.threshold), load_noise_recordings(noise, "train")
    require_extra("torch", "torch", "Training")
    pretrained = _load_pretrained(start_from, folder)
    cohort = load_cohort(cohort)
    targets, is_regression = _resolve_targets(cohort, target)
    labels = [str(item) for item in targets]
    template_model = Model(
        CallableNetwork(np.asarray), _build_card(config, pretrained, cohort, labels, is_regression)
    )
    tracker = Progress.from_output_directory(folder, shown=progress)

    with lock_directory(folder), _open_scratch_space() as (scratch_directory, file):
        cohort, stored = screening.screen_cohort(
            cohort,
            targets[0] if len(targets) == 1 else None,
            partial(_store_ecg, file, template_model, gate),
            tracker,
            check_scale=gate,
        )
        cohort = screening.exclude_records(
            cohort, {record: x for record, x in stored.items() if isinstance(x, str)}
        )
        for label in () if is_regression else labels:
            screening.check_classes(cohort, label, len(SPLITS) * MIN_PATIENTS_PER_CLASS)
        y_true = np.stack([cohort.truth(item) for item in targets], axis=1)
        classes = pd.DataFrame(y_true, columns=labels)
        if is_regression:
            classes = (classes.rank(method="first", pct=True) > 0.5).add_suffix(" above its median")
        is_pretraining_row = np.zeros(len(cohort), bool)
        for data in template_model.card.trained_on:
            is_pretraining_row |= screening.find_patient_overlap(cohort, **vars(data))[0]
        fractions = {"development": config.development, "test": config.test}
        splits = pd.Series(
            split_by_patient(cohort, classes, fractions, is_pretraining_row, seed),
            cohort.table.index,
        )
        rows = {name: (splits == name).to_numpy() for name in SPLITS}
        examples = {
            name: [stored[record] for record in splits.index[rows[name]]] for name in SPLITS
        }

        from heartglass.training.job import TrainingJob, run_training_job

        y_true_by_split = {name: y_true[rows[name]] for name in SPLITS}
        job = TrainingJob(
            template_model, config, examples, y_true_by_split, list(recorded.values())
        )
        input_hash = screening.compute_cohort_digest(cohort, *targets)
        key = repr(
            (
                input_hash,
                splits.tolist(),
                config,
                template_model.card,
                pretrained and pretrained.digest,
                recorded,
                seed,
            )
        )
        checkpoint = tracker.get_checkpoint_path(key, Path(scratch_directory))
        graph, stopping = run_training_job(job, pretrained, checkpoint, seed=seed, verbose=progress)
        model = replace(template_model, network=OnnxNetwork(graph))
        scores = {name: model.scores(x.read(model) for x in examples[name]) for name in SPLITS[1:]}
        patient_ids = {name: cohort.patients[rows[name]] for name in SPLITS}
        evaluations = {
            label: evaluate_target(
                {name: x[:, index] for name, x in y_true_by_split.items()},
                {name: x[:, index] for name, x in scores.items()},
                patient_ids["test"],
                None if is_regression else rule,
            )
            for index, label in enumerate(labels)
        }
        single = evaluations[labels[0]] if len(labels) == 1 else None
        split_sizes = {
            name: SplitSize(len(x), len(set(x)), single.cases.get(name) if single else None)
            for name, x in patient_ids.items()
        }
        footprint = screening.compute_cohort_hashes(cohort.exclude_rows(rows["test"], "Held out"))
        card = make_card(
            template_model.card.model_dump()
            | {
                **build_card_fields(evaluations),
                "trained_on": [
                    data | ({} if patient_hashes else {"patients": ()})
                    for data in (*map(vars, template_model.card.trained_on), footprint)
                ],
            }
        )
        model = replace(model, card=card)
        sources = {"recipe": Path(recipe).name, "start_from": pretrained and pretrained.card.name}
        result = Training(
            target=", ".join(labels),
            targets=evaluations,
            threshold=single.threshold if single else None,
            threshold_rule=str(rule),
            test=single.test if single else None,
            calibration=single.calibration if single else None,
            parts=split_sizes,
            excluded={exclusion.reason: len(exclusion.records) for exclusion in cohort.exclusions},
            class_weight=job.class_weight,
            best_epoch=stopping.best_round,
            history=tuple({"epoch": n, **metrics} for n, metrics in enumerate(stopping.history)),
            notes=(*cohort.notes, *list_warnings(evaluations)),
            provenance=Provenance(
                input_hash,
                model.digest,
                seed,
                sources | {"noise": [*recorded]} | config.model_dump(),
            ),
            model=model,
            splits=splits,
        )
        if folder is not None:
            result.save(Path(folder).expanduser())
            tracker.clear()
    return result


def _resolve_targets(cohort: Cohort, target: str | Sequence[str]) -> tuple[list[Target], bool]:
    """Return the targets, and whether the task is a regression."""
    if isinstance(target, str) and (continuous := cohort.find_continuous_target(target)):
        return [continuous], True
    names = [target] if isinstance(target, str) else list(target)
    if target == ALL_LABELS:
        names = [
            label
            for label in cohort.labels
            if count_minority_patients(cohort.truth(label) == 1, cohort.patients)
            >= _MIN_PATIENTS_FOR_ALL
        ]
    if not names:
        raise HeartglassError(
            f"{cohort.name}: target must name a label; {ALL_LABELS!r} takes those with "
            f"{_MIN_PATIENTS_FOR_ALL} patients in each class. Got {target!r}."
        )
    return list(dict.fromkeys(map(cohort.target, names))), False


@contextmanager
def _open_scratch_space() -> Iterator[tuple[str, IO[bytes]]]:
    try:
        with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile() as file:
            yield directory, file
    except OSError as error:
        raise HeartglassError(
            f"training cannot write its temporary files ({error.strerror}). "
            "Free some disk space, or set TMPDIR to a larger disk."
        ) from error


def _store_ecg(file: IO[bytes], model: Model, gate: bool, ecg: Ecg) -> StoredEcg | str:
    """Store `ecg`, or return its exclusion reason if it fails the quality gate."""
    stored = StoredEcg.write(file, model, ecg)
    if gate and (faults := assess_quality(measure(ecg)).faults):
        return f"Quality gate: {faults[0].kind}"
    return stored


def _load_pretrained(start_from: Model | PathLike | None, folder: PathLike | None) -> Model | None:
    if start_from is None or isinstance(start_from, Model):
        return start_from
    if (
        folder is not None
        and Path(folder).expanduser().resolve() == Path(start_from).expanduser().resolve()
    ):
        raise HeartglassError(
            f"{folder}: this would replace the starting model. Choose another -o."
        )
    return load_model(start_from)


def _build_card(
    recipe: Recipe, pretrained: Model | None, cohort: Cohort, labels: list[str], is_regression: bool
) -> Card:
    outputs = {"labels": labels, "outputs": "values" if is_regression else "logits"}
    if pretrained is not None:
        return make_card(
            pretrained.card.model_dump(exclude=_OUTPUT_CARD_FIELDS)
            | {"name": f"{pretrained.card.name}, retrained", **outputs}
        )
    fields = {"name": "trained", **recipe.card, **outputs}
    if reserved := {*_OUTPUT_CARD_FIELDS - {"description"}, "layout", "tabular"} & set(recipe.card):
        raise HeartglassError(
            f"a recipe's card cannot set {', '.join(sorted(reserved))}. Remove it."
        )
    return make_card(
        fields if "leads" in fields else fields | {"leads": _find_most_common_leads(cohort)}
    )


def _find_most_common_leads(cohort: Cohort) -> tuple[str, ...]:
    """Sample ECGs evenly over the cohort. If none is readable, screening reports the error."""
    counts: Counter[tuple[str, ...]] = Counter()
    for index in range(0, len(cohort), max(len(cohort) // _LEAD_SAMPLE_SIZE, 1)):
        with suppress(HeartglassError):
            counts[cohort.read(index).leads] += 1
    return counts.most_common(1)[0][0] if counts else ("any",)
