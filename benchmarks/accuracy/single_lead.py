"""The single-lead model on CinC 2017's held-out part: as recorded, upside down, and cut short."""

import pandas as pd
from sklearn.metrics import f1_score

import heartglass as hg
from heartglass.datasets.layouts import cinc2017

TRANSFORMS = {
    "as recorded": lambda ecg: ecg,
    "upside down": lambda ecg: ecg.with_signal(-ecg.signal),
    "middle 9 s only": lambda ecg: ecg.crop(ecg.seconds / 2 - 4.5, ecg.seconds / 2 + 4.51),
}


def run_benchmark(data, part="test"):
    table = cinc2017.read_record_table(data / "cinc2017")
    table = table[table["part"] == part]
    model, ecgs = hg.load_model("single-lead"), [hg.read(path) for path in table["path"]]
    rows = {}
    for name, transform in TRANSFORMS.items():
        y_pred = model.predict(map(transform, ecgs)).idxmax(axis=1)
        f1 = f1_score(table["label"], y_pred, labels=model.labels, average=None)
        rows[name] = dict(zip(model.labels, f1, strict=True))
    scores = pd.DataFrame.from_dict(rows, orient="index")
    return scores.assign(mean=scores[list(cinc2017.SCORED_LABELS)].mean(axis=1)).add_prefix("F1, ")
