"""The quality gate on real ECGs: agreement with graders, refusals and pacing spikes."""

import pandas as pd

import heartglass as hg
from heartglass.clinical.quality import ProblemKind, assess_quality
from heartglass.conditioning import condition_ecg
from heartglass.datasets.layouts.challenge import TEST_FOLDS
from heartglass.interpretation.quality_gate import predict_with_gate

_PACING_CODES = ("10370003", "251266004", "251268003")


def list_test_records(directory):
    """The paths of the test split of Chapman or Georgia."""
    table = hg.load_cohort(directory).table
    return list(table["path"][table["fold"].isin(TEST_FOLDS)])


def is_acceptable(quality):
    """The graders rejected a lost lead, and did not judge the placement of the electrodes."""
    blocking = {problem.kind for problem in quality.problems if problem.blocking}
    return blocking <= {ProblemKind.REVERSAL} and not quality.affected_leads


def score_cinc2011(data):
    """Records with an even number were used in development, so those with an odd one are scored."""
    paths = [path for path in sorted((data / "cinc2011").glob("*.hea")) if int(path.stem) % 2]
    grades = ["unacceptable" not in path.read_text() for path in paths]
    qualities = [assess_quality(hg.measure(hg.read(path))) for path in paths]
    pairs = list(zip(qualities, grades, strict=True))
    return {
        "CinC 2011: agreement, a lost lead is unacceptable": [
            is_acceptable(q) == g for q, g in pairs
        ],
        "CinC 2011: agreement, `readable` alone": [q.readable == g for q, g in pairs],
    }


def run_benchmark(data):
    rows, model = score_cinc2011(data), hg.load_model("twelve-lead")
    for source in ("Chapman", "Georgia"):
        paths = list_test_records(data / f"{source.lower()}100")
        results = [predict_with_gate(model, hg.read(path)).quality for path in paths]
        rows[f"{source}: no diagnosis"] = [not quality.readable for quality in results]
        rows[f"{source}: a lead is left out"] = [bool(q.affected_leads) for q in results]
    # The test split has two paced ECGs, so all are used, including those of development.
    paced = [
        path
        for path in sorted((data / "georgia100").glob("*.hea"))
        if any(code in path.read_text() for code in _PACING_CODES)
    ]
    unpaced = sorted((data / "chapman").rglob("*.hea"))
    for name, paths in (("Georgia, paced", paced), ("Chapman at 500 Hz, not paced", unpaced)):
        rows[f"{name}: spikes found"] = [bool(condition_ecg(hg.read(p)).spikes) for p in paths]
    table = {name: (len(hits), 100 * sum(hits) / len(hits)) for name, hits in rows.items()}
    return pd.DataFrame.from_dict(table, "index", columns=["ECGs", "Percent"]).round(2)
