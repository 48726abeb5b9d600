"""A thousand PTB-XL records through `interpret` and its page: any error stops the run."""

import json

import pandas as pd

import heartglass as hg
from benchmarks.accuracy.records import load_ptbxl_fold, read_ecgs


def summarize_interpretation(ecg):
    result = hg.interpret(ecg)
    result.to_html()
    json.dumps(result.to_dict(), allow_nan=False)
    evidence = [finding.evidence for finding in result.findings if finding.evidence]
    edited = max((e.counterfactual.checks["evaluations"] for e in evidence), default=0)
    masked = sum(
        x.checks["evaluations"] for e in evidence[:1] for x in (e.by_lead, *e.masks.values())
    )
    return {
        "status": result.status,
        "findings": len(evidence),
        "with a counterfactual": sum(e.counterfactual.found for e in evidence),
        "passes": edited + masked if evidence else None,
    }


def run_benchmark(data, fold=10, records=1000):
    table = load_ptbxl_fold(data, fold).sample(records, random_state=0)
    groups = pd.DataFrame(map(summarize_interpretation, read_ecgs(table))).groupby("status")
    totals = groups[["findings", "with a counterfactual"]].sum()
    return totals.assign(**{"records": groups.size(), "median passes": groups["passes"].median()})
