"""Rebuild a bundled model: python -m recipes RECIPE DATA_DIRECTORY OUTPUT_DIRECTORY"""

import argparse
import tomllib
from pathlib import Path
from pkgutil import resolve_name

from heartglass.errors import require_extra

_RECIPES = {
    "normal-beat": "recipes.normal_beat:build_normal_beat",
    "atrial": "recipes.atrial.recipe:train_atrial",
    "ventricular": "recipes.ventricular.recipe:train_ventricular",
    "infarct-score": "recipes.infarct_score:train_infarct_score",
    "beats": "recipes.beats.recipe:train_beats",
    "paroxysmal-af": "recipes.paroxysmal:train_paroxysmal",
    "segmenter": "recipes.segmenter.recipe:train_segmenter",
    "multi-lead-segmenter": "recipes.segmenter.multi_lead:train_multi_lead_segmenter",
    "single-lead": "recipes.single_lead.recipe:train_single_lead",
    "single-lead-score": "recipes.single_lead.scoring:score_single_lead",
    "misplacement": "recipes.misplacement:train_misplacement",
    "twelve-lead": "recipes.twelve_lead.recipe:train_twelve_lead",
    "twelve-lead-score": "recipes.twelve_lead.scoring:score_twelve_lead",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("recipe", "data", "out"):
        parser.add_argument(name, type=Path)
    arguments = parser.parse_args()
    require_extra("torch", "torch", "Training")
    settings = tomllib.loads(arguments.recipe.read_text())
    resolve_name(_RECIPES[settings["kind"]])(settings, arguments.data, arguments.out)


if __name__ == "__main__":
    main()
