"""The LVSD paper's study on EchoNext-Mini. HEARTGLASS_MODELS/echonext holds the download.

The reference is an admission diagnosis in PTB Diagnostic, which has no ejection fractions.
"""

import os
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

import heartglass as hg
from heartglass.validation.transparency.concepts import CONCEPTS

EXAMPLES_PER_CONCEPT, RANDOM_EXAMPLES = 40, 120
PHENOTYPE_ECGS = 300


def compare_with_authors(model, directory, data):
    table = pd.read_csv(directory / "expected.csv")
    ecgs = [hg.read(next((data / "chapman").rglob(f"{name}.hea"))) for name in table["record"]]
    given = table.iloc[:, 1:8].rename(columns={"ventricular_rate": "heart_rate"})
    with_table, from_files = (
        np.abs(model.predict(ecgs, tabular=x).to_numpy() - table.iloc[:, 8:].to_numpy())
        for x in (given, None)
    )
    yield "Largest difference, given the tabular values", f"{with_table.max():.6f}"
    yield "Mean difference, from the files alone", f"{from_files.mean():.4f}"


def load_heart_failure_cohort(data):
    """Heart failure or cardiomyopathy against healthy controls."""
    rows = {}
    for path in sorted((data / "ptbdb").glob("*.hea")):
        fields = dict(re.findall(r"^# ([^:]+): (.*)$", path.read_text(), re.MULTILINE))
        reason = fields["Reason for admission"]
        if reason.startswith(("Heart failure", "Cardiomyopathy", "Healthy")):
            is_case = int(not reason.startswith("Healthy"))
            rows[path.stem] = {"path": path, "patient": fields["patient"], "heart_failure": is_case}
    return hg.Cohort(pd.DataFrame.from_dict(rows, orient="index").rename_axis("record"), "ptbdb")


def load_concept_cohort(data):
    """Georgia's adults outside its test split, with the fewest other concepts first."""
    cohort = hg.load_cohort(data / "georgia100")
    table = cohort.table[cohort.table.index.str[-5:].astype(int) % 20 >= 3].query("age >= 18")
    present = pd.DataFrame({k: (table.filter(x) == 1).any(axis=1) for k, x in CONCEPTS.items()})
    counts = present.sum(axis=1).sort_values(kind="stable")
    records = set(counts.index[counts == 0][:RANDOM_EXAMPLES])
    for _, column in present.loc[counts.index].items():
        records.update(column.index[column][:EXAMPLES_PER_CONCEPT])
    return replace(cohort, table=table.loc[sorted(records)])


def summarize_audit(dossier):
    cohort, performance, transparency = dossier.cohort, dossier.performance, dossier.transparency
    yield "ECGs, patients, cases", f"{cohort.ecgs}, {cohort.patients}, {cohort.cases}"
    for name in ("auroc", "auroc_without_gate", "sensitivity", "specificity"):
        yield name, f"{getattr(performance, name)}"
    yield from transparency.layer_descriptions.items()
    for row in transparency.tcav:
        text = f"{row.score.value:.2f}, effect {row.effect.value:+.2f}, {row.verdict}"
        yield f"TCAV: {row.concept} ({row.examples}), {row.block}", text
    for row in (*dossier.robustness.reversals, *dossier.robustness.noise):
        rates = f"sensitivity {row.sensitivity.value:.2f}, specificity {row.specificity.value:.2f}"
        yield row.title, f"AUROC {row.auroc}, {rates}, {row.flipped} flipped"


def summarize_phenotypes(phenotypes):
    stability = f"silhouette {phenotypes.silhouette:.2f}, Rand {phenotypes.adjusted_rand:.2f}"
    yield f"Phenotypes at {phenotypes.layer_description}", stability
    for cluster in phenotypes.clusters:
        yield f"Cluster {cluster.name} ({cluster.size})", cluster.description


def iter_results(data, directory, on_dossier=lambda dossier: None):
    model = hg.import_model("echonext", directory)
    yield from compare_with_authors(model, directory, data)
    options = {"model": model, "output": "LVSD", "workers": 1}
    dossier = hg.audit(
        load_heart_failure_cohort(data),
        target="heart_failure",
        concepts=load_concept_cohort(data),
        skip=["cases", "grading", "phenotypes"],
        **options,
    )
    yield from summarize_audit(dossier)
    on_dossier(dossier)
    layer = dossier.transparency.layer_descriptions[dossier.transparency.best_block].split()[0]
    skip = ["concepts", "cases", "grading", "robustness"]
    dossier = hg.audit(data / "chapman", limit=PHENOTYPE_ECGS, layers=layer, skip=skip, **options)
    yield from summarize_phenotypes(dossier.phenotypes)
    on_dossier(dossier)


def run_benchmark(data):
    directory = Path(os.environ["HEARTGLASS_MODELS"]).expanduser() / "echonext"
    return pd.Series(dict(iter_results(data, directory)), name="Result").to_frame()
