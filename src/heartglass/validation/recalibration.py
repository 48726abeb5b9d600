"""`calibrate`: fit one output's probability scale and threshold on a labelled cohort."""

from dataclasses import dataclass, field, replace

import numpy as np
import onnx
from scipy.special import expit

from heartglass.datasets import screening
from heartglass.datasets.cohort import Cohort
from heartglass.datasets.registry import load_cohort
from heartglass.errors import HeartglassError
from heartglass.execution.progress import Progress
from heartglass.files import PathLike
from heartglass.models.card import make_card
from heartglass.models.loading import load_model
from heartglass.models.model import Model
from heartglass.models.serialization import export_graph
from heartglass.results import NOT_SERIALIZED, Provenance, Result
from heartglass.runtime import OnnxNetwork
from heartglass.runtime.graph_builder import GraphBuilder
from heartglass.runtime.onnx_file import parse_graph
from heartglass.stats.diagnostic import DiagnosticAccuracy, compute_accuracy
from heartglass.training.calibration import fit_platt_scaling
from heartglass.training.thresholds import parse_threshold_rule
from heartglass.validation.binary_classifier import build_classifier
from heartglass.validation.study import ReferenceKind, build_study, select_split

_MIN_PATIENTS_PER_CLASS = 10
# The offset is free. The slope's prior is wide, but finite because the classes may be separable.
_PRIOR_SDS = (1.0, np.inf)


@dataclass(frozen=True, eq=False, kw_only=True)
class Calibration(Result):
    """The new logit of `output` is `slope * logit + offset`.

    `apparent` is measured on the fitted ECGs, so it is optimistic at the threshold.
    """

    target: str
    output: str
    slope: float
    offset: float
    threshold: float
    threshold_rule: str
    ecgs: int
    cases: int
    apparent: DiagnosticAccuracy = field(repr=False)
    provenance: Provenance = field(repr=False)
    model: Model = field(metadata=NOT_SERIALIZED)


def calibrate(
    cohort: Cohort | PathLike,
    model: Model | PathLike,
    *,
    target: str,
    output: str | None = None,
    threshold: str | float = "sensitivity=0.9",
    gate: bool = True,
    progress: bool = False,
) -> Calibration:
    """Platt-scale the label `output` for `target`, and choose its threshold by a rule of `train`.

    A cohort's development split is used if it has one. The card of the new model records these
    ECGs, so that an audit leaves them out.
    """
    threshold_rule = parse_threshold_rule(threshold)
    model = model if isinstance(model, Model) else load_model(model)
    if model.card.outputs != "logits" or model.card.softmax or model.card.pooling == "mean":
        raise HeartglassError(
            'calibrate needs outputs="logits", without softmax or pooling="mean". Wrap the network '
            "without its last activation."
        )
    graph, cohort = export_graph(model), select_split(load_cohort(cohort), None, "development")
    rule = cohort.target(target)
    classifier = build_classifier(model, rule, output)
    study = build_study(
        cohort,
        rule,
        classifier,
        Progress(progress),
        reference_kind=ReferenceKind.BINARY,
        gate=gate,
        keep_seen=False,
    )
    screening.check_classes(study.cohort, str(rule), _MIN_PATIENTS_PER_CLASS)
    y_true, label = study.y_true, classifier.output
    fitted = fit_platt_scaling(y_true[:, None], study.risks[:, None], prior_sds=_PRIOR_SDS)
    slope, offset = np.ravel(fitted).tolist()
    logits = slope * study.risks + offset
    cutoff = threshold_rule.select_threshold(y_true, logits)
    card = model.card
    footprint = screening.compute_cohort_hashes(study.cohort) | {"patients": ()}
    card = make_card(
        card.model_dump()
        | {
            "thresholds": card.thresholds | {label: cutoff},
            "uncalibrated": [name for name in card.uncalibrated if name != label],
            "trained_on": [*map(vars, card.trained_on), footprint],
            # These figures were measured at the old threshold.
            "label_records": {k: x for k, x in card.label_records.items() if k != label},
            "statement_records": {},
            "performance": {} if len(card.labels) == 1 else card.performance,
        }
    )
    is_output = np.array(model.labels) == label
    graph = _append_affine(graph, np.where(is_output, slope, 1), np.where(is_output, offset, 0))
    model = replace(model, network=OnnxNetwork(graph), card=card)
    return Calibration(
        target=str(rule),
        output=label,
        slope=slope,
        offset=offset,
        threshold=cutoff,
        threshold_rule=str(threshold_rule),
        ecgs=len(y_true),
        cases=int(y_true.sum()),
        apparent=compute_accuracy(y_true, logits, expit(logits) >= cutoff, study.patient_ids),
        provenance=Provenance(screening.compute_cohort_digest(study.cohort, rule), model.digest),
        model=model,
    )


def _append_affine(graph: bytes, slopes: np.ndarray, offsets: np.ndarray) -> bytes:
    """Scale inside the graph, so that gradient methods explain the calibrated score."""
    proto = parse_graph(graph)
    builder = GraphBuilder(proto, f"calibration{len(proto.graph.node)}")
    constants = np.array([-1, len(slopes)]), slopes.astype("f4"), offsets.astype("f4")
    name = proto.graph.output[0].name
    for operator, constant in zip(("Reshape", "Mul", "Add"), constants, strict=True):
        name = builder.add(operator, [name, builder.add_constant(constant)])
    proto.graph.node.extend(builder.nodes)
    shape: list[str | int] = ["batch", len(slopes)]
    proto.graph.output[0].CopyFrom(
        onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
    )
    serialized: bytes = proto.SerializeToString()
    return serialized
