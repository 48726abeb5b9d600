"""Paroxysmal AF from sinus rhythm on afpdb, and the frequency bands that such a model reads.

python -m examples.paroxysmal_af DATA_FOLDER OUT_FOLDER
"""

import sys
import tomllib
from pathlib import Path

import pandas as pd

import heartglass as hg
from recipes.datasets import afpdb
from recipes.paroxysmal import split_into_strips, train_paroxysmal

data, out = map(Path, sys.argv[1:])
recipe = Path(__file__).parents[1] / "recipes" / "paroxysmal-af.toml"
train_paroxysmal(tomllib.loads(recipe.read_text()), data, out)
print((out / "auroc.txt").read_text())

# The first fold's model, explained on people whom it never saw.
model = hg.load_model(out / "fold-1")
unseen = pd.read_csv(out / "scores.csv").query("fold == 1")["record"].unique()
strips, labels = [], []
for record in afpdb.load_records(data / "afpdb").loc[unseen].itertuples():
    some = split_into_strips(hg.read(record.path), model.card.seconds)[::5]
    strips += some
    labels += [record.paroxysmal] * len(some)
bands = hg.explain_bands(model, strips, "PAF", labels=labels)
bands.to_html(out / "bands.html")
print(bands.summary.round(2).to_string())
