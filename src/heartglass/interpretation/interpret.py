"""`interpret`: measure an ECG, diagnose it, and explain each finding."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from heartglass.clinical.criteria import Criterion
from heartglass.clinical.measurements import Measurements
from heartglass.clinical.quality import Quality
from heartglass.clinical.red_flags import RedFlag
from heartglass.ecg import Ecg
from heartglass.errors import HeartglassError
from heartglass.explainers.registry import create_context
from heartglass.interpretation import verdict
from heartglass.interpretation.extra_models import ExtraScore, compute_extra_score
from heartglass.interpretation.findings import Finding, build_findings
from heartglass.interpretation.reading import ModelSource, Reading, read_statements, resolve_model
from heartglass.interpretation.serial.comparison import Change, Comparison, compare_readings
from heartglass.interpretation.statements.statement import Statement
from heartglass.results import Provenance, Result
from heartglass.waves.beats import Beats


@dataclass(frozen=True, eq=False)
class Interpretation(Result):
    """The interpretation of one ECG.

    `statements` are the report's lines, and `findings` the bare positive outputs of the models.
    `corrected` is the interpretation with a suspected electrode misplacement undone.
    `changes` are the significant differences from the previous ECG, and `comparison` the rest.

    `cautions` are conflicts between outputs. `criteria` is the whole textbook table, and
    `uncalled` names those in it that are met while the model does not call them.
    `probabilities` has every validated label. `note` is free text shown in the report.
    """

    status: verdict.Status
    headline: str
    statements: tuple[Statement, ...] = field(repr=False)
    red_flags: tuple[RedFlag, ...] = field(repr=False)
    quality: Quality = field(repr=False)
    cautions: tuple[str, ...] = field(repr=False)
    findings: tuple[Finding, ...] = field(repr=False)
    measurements: Measurements = field(repr=False)
    criteria: tuple[Criterion, ...] = field(repr=False)
    uncalled: tuple[str, ...] = field(repr=False)
    probabilities: dict[str, float] = field(repr=False)
    not_assessed: tuple[str, ...] = field(repr=False)
    model: str = field(repr=False)
    leads_read: tuple[str, ...] = field(repr=False)
    provenance: Provenance = field(repr=False)
    note: str = field(default="", repr=False)
    corrected: Interpretation | None = field(default=None, repr=False)
    extra_scores: tuple[ExtraScore, ...] = field(default=(), repr=False)
    changes: tuple[Change, ...] = field(default=(), repr=False)
    comparison: Comparison | None = field(default=None, repr=False)

    @property
    def ecg(self) -> Ecg:
        return self.measurements.ecg


def interpret(
    ecg: Ecg,
    model: ModelSource | None = None,
    *,
    previous: Ecg | None = None,
    extra_models: Sequence[ModelSource] = (),
    thorough: bool = False,
    seed: int = 0,
    note: str = "",
    beats: Beats | None = None,
    evidence: bool = True,
) -> Interpretation:
    """Interpret an ECG with `model`, by default the bundled one for its leads.

    An ECG that fails the quality gate gets measurements and red flags, but no diagnosis.
    `previous` is an earlier ECG of the same patient to compare with.
    Each of `extra_models` adds a score, and for each positive label a statement and a finding.
    `thorough` gives every feature the paper's 100 draws, and the map ten times the passes.
    `beats` replaces the automatic wave boundaries. `evidence=False` leaves out the
    explanations, which take most of the time.
    """
    if not isinstance(previous, Ecg | None):
        raise HeartglassError(
            f"previous must be an Ecg; got {type(previous).__name__}. Read it with hg.read(path)."
        )
    earlier = read_statements(previous, model) if previous else None
    model = resolve_model(model, ecg)
    context = create_context(model, ecg, seed)
    reading = read_statements(ecg, model, extra_models=extra_models, beats=beats)

    def build_result(reading: Reading) -> Interpretation:
        runs, measurements = reading.runs, reading.measurements
        missed = verdict.find_missed_criteria(reading.criteria, model, runs[0].prediction.called)
        findings = [
            finding
            for run in runs
            for finding in build_findings(
                run, reading, explain=evidence, thorough=thorough, seed=seed
            )
            if not (reading.red_flags and finding.label == reading.normal_label)
        ]
        return Interpretation(
            status=reading.status,
            headline=reading.headline,
            statements=reading.statements,
            red_flags=reading.red_flags,
            quality=reading.quality,
            cautions=reading.cautions,
            findings=tuple(findings),
            measurements=measurements,
            criteria=reading.criteria,
            uncalled=tuple(criterion.name for criterion in missed),
            probabilities={
                label: output.value
                for run in reversed(runs)
                for label, output in run.get_outputs().items()
                if output.validated and label not in run.model.card.uncalibrated
            },
            not_assessed=tuple(verdict.list_unassessed(reading.runs, measurements)),
            model=model.card.name,
            leads_read=runs[0].leads,
            provenance=context.build_provenance(thorough=thorough),
            note=note,
            extra_scores=tuple(
                compute_extra_score(
                    extra, measurements.ecg, is_paced=reading.is_paced, evidence=evidence, seed=seed
                )
                for extra in reading.extra_models
            ),
            corrected=build_result(reading.corrected) if reading.corrected else None,
        )

    result = build_result(reading)
    if earlier is None:
        return replace(result, not_assessed=(*result.not_assessed, "Change from earlier ECGs"))
    comparison = compare_readings(reading, earlier, explain=evidence, seed=seed)
    return replace(result, changes=comparison.changes, comparison=comparison)
