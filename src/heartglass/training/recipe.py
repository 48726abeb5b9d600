"""`Recipe`: the settings of `train`, from one of the files in recipes/ or from a user's own."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from heartglass.errors import HeartglassError
from heartglass.files import PathLike

_RECIPE_DIRECTORY = Path(__file__).parent / "recipes"
# Width, then kernel, stride and dilation. The limit is far above any ECG network's.
_LayerShape = Annotated[
    list[Annotated[int, Field(ge=1, le=2048)]], Field(min_length=1, max_length=4)
]


class _RecipeSection(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class NetworkConfig(_RecipeSection):
    stem: _LayerShape
    units: list[_LayerShape] = Field(min_length=1, max_length=200)
    pooling: Literal["mean", "mean-max", "attention"] = "mean"
    dropout: float = Field(default=0, ge=0, lt=1)


class Recipe(_RecipeSection):
    """`card` holds fields of the model's card; without `leads`, the cohort's own are taken."""

    format_version: Literal[1] = 1
    network: NetworkConfig
    card: dict[str, Any]
    threshold: str | float = "youden"

    # Fractions of the patients that are held out.
    development: float = Field(default=0.15, gt=0, le=0.4)
    test: float = Field(default=0.15, gt=0, le=0.4)

    epochs: int = Field(default=20, ge=1)
    patience: int = Field(default=5, ge=1)
    batch: int = Field(default=32, ge=2)
    # Minimum steps per epoch; a small cohort is sampled more than once.
    fewest_steps: int = Field(default=20, ge=1)
    learning_rate: float = Field(default=3e-3, gt=0)
    weight_decay: float = Field(default=0.1, ge=0)
    # 1 samples both classes equally often; 0 keeps the cohort's prevalence.
    class_balance: float = Field(default=1, ge=0, le=1)

    crop_seconds: float = Field(default=5, ge=1)
    noisy_share: float = Field(default=0.5, ge=0, le=1)
    gain_spread: float = Field(default=0.1, ge=0, le=1)


def list_bundled_recipes() -> list[str]:
    return sorted(path.stem for path in _RECIPE_DIRECTORY.glob("*.toml"))


def load_recipe(name_or_file: PathLike, **overrides: Any) -> Recipe:
    """`overrides` that are not None replace the file's settings."""
    name = str(name_or_file).lower()
    path = (
        _RECIPE_DIRECTORY / f"{name}.toml" if name in list_bundled_recipes() else Path(name_or_file)
    )
    try:
        settings = tomllib.loads(path.expanduser().read_text("utf-8-sig"))
        return Recipe(**settings | {k: v for k, v in overrides.items() if v is not None})
    except OSError:
        problem = (
            f"neither a bundled recipe ({', '.join(list_bundled_recipes())}) nor a readable file"
        )
    except ValidationError as error:
        problem = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors())
    except (ValueError, RecursionError) as error:
        problem = f"not valid TOML ({error})"
    raise HeartglassError(f"recipe {name_or_file}: {problem}. See docs/train.md for the settings.")
