import tomllib
from pathlib import Path

import pandas as pd

import heartglass as hg
from heartglass.datasets.layouts import cinc2017
from recipes.datasets import afpdb
from recipes.paroxysmal import train_paroxysmal

RECIPES = Path(__file__).parents[2] / "recipes"


def test_copies_of_a_record_stay_on_one_side(data):
    assert (
        cinc2017.read_record_table(data / "cinc2017").groupby("group")["part"].nunique().max() == 1
    )
    people = afpdb.load_records(data / "afpdb")["person"]
    assert people["p01"] == people["p02"] == people["p38"] != people["p03"]


def test_the_paroxysmal_recipe_scores_each_person_in_one_fold(data, tmp_path):
    settings = tomllib.loads((RECIPES / "paroxysmal-af.toml").read_text())
    settings |= {"folds": 2, "schedule": {"rounds": 1, "steps": 2}}
    settings["network"]["units"] = [[8, 3, 8]]
    train_paroxysmal(settings, data, tmp_path)
    scores = pd.read_csv(tmp_path / "scores.csv")
    assert set(scores["record"]) == set(afpdb.load_records(data / "afpdb").index)
    assert scores.groupby("person")["fold"].nunique().max() == 1
    assert hg.load_model(tmp_path / "fold-2").labels == ("PAF",)
    assert "AUROC by person" in (tmp_path / "auroc.txt").read_text()
