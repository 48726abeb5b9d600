"""HTML pages for `RiskStudy` and `RiskScores`."""

from typing import TYPE_CHECKING

from heartglass.reports import risk_charts
from heartglass.reports.templating import render_template
from heartglass.tabular.modeling.estimators import ESTIMATORS

if TYPE_CHECKING:
    from heartglass.tabular.scores import RiskScores
    from heartglass.tabular.study import RiskStudy

_TITLES = {name: estimator.title for name, estimator in ESTIMATORS.items()}
_MAX_CORRELATED, _MAX_SCORES = 20, 500


def render_page(study: RiskStudy) -> str:
    matrix = study.correlations
    strongest = matrix.iloc[-1].abs().nlargest(_MAX_CORRELATED + 1).index
    kept = matrix.index[matrix.index.isin(strongest)]
    return render_template(
        "risk.html",
        study=study,
        titles=_TITLES,
        charts=risk_charts,
        correlations=matrix.loc[kept, kept],
        provenance=study.provenance,
    )


def render_scores_page(result: RiskScores) -> str:
    return render_template(
        "risk_scores.html",
        result=result,
        titles=_TITLES,
        charts=risk_charts,
        highest=result.scores.sort_values("risk", ascending=False, kind="stable")[:_MAX_SCORES],
        provenance=result.provenance,
    )
