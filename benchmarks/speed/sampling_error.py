"""The sampling error of Shapley values and LIME, with and without balanced masks."""

from unittest.mock import patch

import numpy as np

import heartglass as hg
from benchmarks.speed.inputs import get_data_directory
from benchmarks.speed.timing import print_markdown_table
from heartglass.explainers.context import ExplanationContext
from heartglass.explainers.default import EVALUATIONS, OVER
from heartglass.explainers.masking.perturbation import explain_targets
from heartglass.games import sampling

_ECG_COUNT, _SEED_COUNT, _LABEL_COUNT = 6, 2, 5


def measure_error(contexts: list[list[ExplanationContext]], method: str) -> list[str]:
    """The standard deviation between seeds, and the reported one, relative to the values."""
    observed, reported = [], []
    for by_seed in contexts:
        model = by_seed[0].model
        labels = [model.labels[k] for k in np.argsort(-by_seed[0].scores)[:_LABEL_COUNT]]
        options = {"over": OVER, "removal": "healthy", "evaluations": EVALUATIONS, "method": method}
        runs = [explain_targets(context, labels, **options).values() for context in by_seed]
        values, errors = np.moveaxis([[(x.values, x.errors) for x in run] for run in runs], 2, 0)
        squared_norms = (values.mean(axis=0) ** 2).sum(axis=1)
        observed += list(values.var(axis=0, ddof=1).sum(axis=1) / squared_norms)
        reported += list((errors**2).mean(axis=0).sum(axis=1) / squared_norms)
    return [f"{np.sqrt(np.mean(x)):.1%}" for x in (observed, reported)]


def main() -> None:
    model, cohort = hg.load_model(), hg.load_cohort(get_data_directory() / "chapman")
    contexts = [
        [ExplanationContext(model, ecg, seed) for seed in range(_SEED_COUNT)]
        for ecg in cohort.sample(_ECG_COUNT)
    ]
    rows = []
    for method in ("shapley", "lime"):
        with patch.object(sampling, "balance_masks", lambda masks, *_: masks):
            rows.append([method, "Random", *measure_error(contexts, method)])
        rows.append([method, "Balanced", *measure_error(contexts, method)])
    print_markdown_table(("Method", "Masks", "Error between seeds", "Reported error"), rows)


if __name__ == "__main__":
    main()
