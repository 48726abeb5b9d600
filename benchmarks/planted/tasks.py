"""The task registry. Defaults are chosen on `DEVELOPMENT_TASKS` and confirmed on `TEST_TASKS`."""

from benchmarks.planted.natural_tasks import build_real_ectopic_beat_task, build_wave_height_task
from benchmarks.planted.spliced_tasks import build_spliced_task
from benchmarks.planted.synthetic_tasks import (
    build_ectopic_beat_task,
    build_interval_task,
    build_morphology_task,
    build_narrowband_task,
)
from heartglass.ecg.leads import TERRITORIES

_ANTERIOR, _INFERIOR = TERRITORIES["anterior"], TERRITORIES["inferior"]

# These findings are not made by the edits, which also make the healthy baseline.
INDEPENDENT_TASKS = {
    "spliced infarct, V1-V3": build_spliced_task("ASMI", (-60, 50), ("QRS",), ("V1", "V2", "V3")),
    "spliced infarct, inferior": build_spliced_task("IMI", (-60, 50), ("QRS",), _INFERIOR),
    "spliced ischaemia, V5-V6": build_spliced_task("ISCAL", (60, 380), ("ST", "T"), ("V5", "V6")),
    "spliced RBBB, V1-V2": build_spliced_task("CRBBB", (-70, 110), ("QRS", "ST"), ("V1", "V2")),
    "spliced LBBB beat": build_spliced_task("CLBBB", (-100, 420), ()),
    "real ectopic beat": build_real_ectopic_beat_task(),
    "S depth, V2": build_wave_height_task("s", "QRS", "V2", "qrs_shape"),
    "T height, V4": build_wave_height_task("t", "T", "V4", "t_wave"),
}
_SHARED_TASKS = {
    "long PR": build_interval_task("pr", (230, 300), ("P", "PR"), "pr_interval"),
    "wide QRS": build_interval_task("qrs", (130, 170), ("QRS",), "qrs_duration"),
    "absent P": build_morphology_task("p_wave", (0, 0), "P", (), "p_wave"),
    "ectopic beat": build_ectopic_beat_task(),
    **INDEPENDENT_TASKS,
}
DEVELOPMENT_TASKS = {
    "ST up, anterior": build_morphology_task("st", (0.25, 0.4), "ST", _ANTERIOR, "st_segment"),
    "T inverted, inferior": build_morphology_task("t_wave", (-1.2, -0.8), "T", _INFERIOR, "t_wave"),
    "35 Hz, V1-V2": build_narrowband_task(35, ("V1", "V2")),
    **_SHARED_TASKS,
}
TEST_TASKS = {
    "ST down, inferior": build_morphology_task("st", (-0.2, -0.1), "ST", _INFERIOR, "st_segment"),
    "T inverted, V5-V6": build_morphology_task("t_wave", (-1.2, -0.8), "T", ("V5", "V6"), "t_wave"),
    "22 Hz, V4": build_narrowband_task(22, ("V4",)),
    "long QT": build_interval_task("qtc", (500, 560), ("ST", "T"), "qt_interval"),
    "tall QRS, V5-V6": build_morphology_task(
        "qrs_shape", (2, 2.6), "QRS", ("V5", "V6"), "qrs_shape"
    ),
    **_SHARED_TASKS,
}
