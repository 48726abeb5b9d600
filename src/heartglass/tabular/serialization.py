"""The selected model and its file, model.npz: arrays and JSON, with no pickle."""

import hashlib
import io
import json
import zipfile
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from heartglass.errors import HeartglassError, require_extra
from heartglass.files import PathLike, write_atomically
from heartglass.tabular.data.columns import FeatureColumn
from heartglass.tabular.data.dataset import TabularDataset
from heartglass.tabular.data.reading import TableSource
from heartglass.tabular.explain.lime import compute_quantiles
from heartglass.tabular.explain.shap_values import select_background
from heartglass.tabular.modeling.estimators import ESTIMATORS
from heartglass.tabular.modeling.pipeline import RiskPipeline
from heartglass.tabular.modeling.preprocessing import TabularPreprocessor
from heartglass.tabular.modeling.trees import TreeEnsemble
from heartglass.tabular.scores import RiskScores, score_table

FILE_NAME = "model.npz"
FORMAT_VERSION = 1
_MAX_UNPACKED_MB = 500
_BACKGROUND_POOL = 2000


@dataclass(frozen=True)
class RiskModelCard:
    """Model metadata. `meaning` defines the positive class; `cautions` apply to every score."""

    model: str
    target: str
    meaning: str
    columns: tuple[FeatureColumn, ...]
    cautions: tuple[str, ...] = ()
    format_version: int = FORMAT_VERSION


@dataclass(frozen=True, eq=False)
class RiskModel:
    """`spread` has the training quantiles for LIME, and `background` the rows for SHAP."""

    card: RiskModelCard
    pipeline: RiskPipeline = field(repr=False)
    quantiles: np.ndarray = field(repr=False)
    background: np.ndarray = field(repr=False)

    @property
    def columns(self) -> tuple[FeatureColumn, ...]:
        return self.card.columns

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def digest(self) -> str:
        arrays = _get_field_arrays("", self.pipeline.predictor).values()
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()

    def score(
        self,
        table: TableSource,
        *,
        explain: Sequence[int] | None = None,
        patient: str | None = None,
        columns: Sequence[str] = (),
        missing: Sequence[str | float] = (),
        seed: int = 0,
    ) -> RiskScores:
        """Compute each row's risk and SHAP values, and add LIME for the rows in `explain`.

        Rows are 1-based; by default the 20 highest risks are explained. The column `patient` is
        copied to the result, which otherwise contains no identifier.
        """
        return score_table(self, table, explain, patient, columns, missing, seed)

    def save(self, path: PathLike) -> Path:
        """Write the model to the file `path`, or to model.npz if `path` is a directory."""
        arrays: dict[str, Any] = {
            "card": np.array(json.dumps(asdict(self.card))),
            "spread": self.quantiles,
            "background": self.background,
            **_get_field_arrays("preparation.", self.pipeline.preprocessor),
            **_get_field_arrays("predictor.", self.pipeline.predictor),
        }
        np.savez(archive := io.BytesIO(), **arrays)
        return write_atomically(resolve_model_path(path), archive.getvalue())


def resolve_model_path(path: PathLike) -> Path:
    path = Path(path).expanduser()
    return path / FILE_NAME if path.is_dir() else path


def build_risk_model(
    pipeline: RiskPipeline, dataset: TabularDataset, card: RiskModelCard, seed: int
) -> RiskModel:
    pool = dataset.sample(_BACKGROUND_POOL, seed).values
    quantiles = compute_quantiles(pipeline.preprocessor.impute(dataset.values))
    return RiskModel(card, pipeline, quantiles, select_background(pipeline, pool))


def _get_field_arrays(prefix: str, instance: Any) -> dict[str, np.ndarray]:
    return {
        prefix + array_field.name: np.asarray(getattr(instance, array_field.name))
        for array_field in fields(instance)
    }


def load_risk_model(path: PathLike) -> RiskModel:
    """Load a model saved by `heartglass risk`. `path` is its directory or its model.npz."""
    file = resolve_model_path(path)
    if not file.is_file():
        raise HeartglassError(
            f"{file}: no such model. Pass the directory that `heartglass risk -o` wrote."
        )
    try:
        with zipfile.ZipFile(file) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_MB * 1e6:
                raise HeartglassError(f"it unpacks to over {_MAX_UNPACKED_MB} MB. Check the file.")
        with np.load(file, allow_pickle=False) as arrays:
            return _deserialize_model(arrays)
    except HeartglassError as error:
        raise HeartglassError(f"{file}: {error}") from error
    except (zipfile.BadZipFile, OSError, EOFError, LookupError, ValueError, TypeError) as error:
        raise HeartglassError(
            f"{file}: not an intact risk model. Run `heartglass risk` again to make one."
        ) from error


def _deserialize_model(arrays: Any) -> RiskModel:
    card_data = json.loads(str(arrays["card"]))
    if card_data["format_version"] != FORMAT_VERSION:
        raise HeartglassError(
            f"it has format version {card_data['format_version']}, and this Heartglass reads "
            f"version {FORMAT_VERSION}. Upgrade Heartglass."
        )
    card = TypeAdapter(RiskModelCard).validate_python(card_data)
    cls = ESTIMATORS[card.model].predictor_type
    if cls is TreeEnsemble:
        require_extra("numba", "risk", "A model of trees")

    def load_dataclass(cls: Any, prefix: str) -> Any:
        return cls(
            **{array_field.name: arrays[prefix + array_field.name] for array_field in fields(cls)}
        )

    preprocessor = load_dataclass(TabularPreprocessor, "preparation.")
    if preprocessor.levels.tolist() != [len(column.levels) for column in card.columns]:
        raise ValueError("the card's level counts differ from preparation.levels")
    pipeline = RiskPipeline(card.model, preprocessor, load_dataclass(cls, "predictor."))
    model = RiskModel(card, pipeline, arrays["spread"], arrays["background"])
    # Score two inputs now, so that inconsistent arrays fail on loading instead of in use.
    if not np.isfinite(pipeline.score(np.vstack([model.quantiles.T[:1], model.background]))).all():
        raise ValueError("the weights are not finite")
    return model
