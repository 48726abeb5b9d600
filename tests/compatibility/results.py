"""One result of each public function, computed from synthetic data through documented names."""

import numpy as np
import pandas as pd

import heartglass as hg
from tests.synthetic import synthesize_ecg


def build_risk_table(row_count=120):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "age": rng.integers(35, 80, row_count),
            "pain": rng.choice(["typical", "atypical", "none"], row_count),
            "oldpeak": rng.normal(1, 1, row_count).round(2),
        }
    )
    score = table.age / 10 + table.oldpeak + (table.pain == "typical") + rng.normal(size=row_count)
    return table.assign(cad=score > 7)


def write_manifest(directory, ecg_count=48):
    """Every second ECG has a wide QRS."""
    rng, rows = np.random.default_rng(0), []
    for index in range(ecg_count):
        qrs_ms = (90, 150)[index % 2] + rng.uniform(-8, 8)
        ecg = synthesize_ecg(rng.uniform(60, 90), qrs=qrs_ms, fs=100)
        columns = {f"{lead} (mV)": ecg.lead(lead) for lead in ecg.leads}
        signal = pd.DataFrame({"time (s)": np.arange(1000) / 100, **columns})
        signal.to_csv(directory / f"{index}.csv", index=False, float_format="%.3f")
        sex = "MF"[index // 2 % 2]
        rows.append((f"{index}.csv", f"P{index}", 40 + index % 40, sex, index % 2))
    path = directory / "cohort.csv"
    pd.DataFrame(rows, columns=["path", "patient", "age", "sex", "wide"]).to_csv(path, index=False)
    return path


def compute_results(model, manifest, output_directory):
    """Yield (name, result). `model` has the one label `wide`."""
    ecg = synthesize_ecg(70, qrs=150, fs=100)
    ecgs = list(hg.load_cohort(manifest))
    y_true = np.arange(len(ecgs)) % 2
    yield "measure", hg.measure(ecg)
    yield "delineate", hg.delineate(ecg)
    yield "interpret", hg.interpret(synthesize_ecg(35, qrs=150, fs=100), model)
    yield "what_if", hg.what_if(model, ecg, qrs=100)
    for method in ("shapley", "contextual", "counterfactual", "saliency"):
        yield f"explain {method}", hg.explain(model, ecg, "wide", method)
    yield "compare", hg.compare(model, ecg, "wide", ["occlusion", "saliency"])
    yield "explain_cohort", hg.explain_cohort(model, ecgs[:4], "wide")
    yield "explain_bands", hg.explain_bands(model, ecgs[:4], "wide")
    yield "permutation_importance", hg.permutation_importance(model, ecgs[:6], "wide")
    yield "fit_tree", hg.fit_tree(ecgs, "wide", labels=y_true)
    yield "scan", hg.scan(synthesize_ecg(70, fs=200, seconds=90))
    yield "grade", hg.grade(manifest, model, target="wide", methods=["saliency"], limit=6, probes=1)
    yield "audit", hg.audit(manifest, model, target="wide", folder=output_directory / "audit")
    yield "train", hg.train(manifest, target="wide", folder=output_directory / "model", epochs=1)
    yield "risk", hg.risk(build_risk_table(), "cad", positive="yes", models=["decision-tree"])


def list_key_paths(data, prefix=""):
    """The dotted key paths of JSON `data`. The items of a list share their parent's path."""
    if isinstance(data, list):
        return set().union(*(list_key_paths(item, prefix) for item in data))
    if not isinstance(data, dict):
        return set()
    paths = {f"{prefix}{key}" for key in data}
    return paths.union(*(list_key_paths(item, f"{prefix}{key}.") for key, item in data.items()))
