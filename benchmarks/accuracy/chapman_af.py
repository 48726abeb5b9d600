"""The single-lead model's AF call on lead I of 500 Chapman-Shaoxing records outside training."""

import pandas as pd

import heartglass as hg
from heartglass.datasets.registry import load_cohort
from heartglass.stats.intervals import estimate_proportion


def run_benchmark(data):
    cohort, model = load_cohort(data / "chapman"), hg.load_model("single-lead")
    outputs = model.predict(ecg.select(["I"]) for ecg in cohort)
    is_predicted = (outputs.idxmax(axis=1) == "AFIB").to_numpy()
    af, flutter = (cohort.truth(label) == 1 for label in ("AFIB", "AFLT"))
    groups = {"sensitivity": af, "specificity": ~af, "specificity without flutter": ~af & ~flutter}
    rows = {
        name: {
            "ECGs": mask.sum(),
            **vars(estimate_proportion((is_predicted == af)[mask], cohort.patients[mask])),
        }
        for name, mask in groups.items()
    }
    return pd.DataFrame.from_dict(rows, orient="index")
