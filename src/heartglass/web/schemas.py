"""Request and response models, whose descriptions go into OpenAPI, and internal records."""

from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from heartglass.reports.paper import MM_PER_MV, MM_PER_S
from heartglass.reports.tracing import GAIN_RANGE, SPEED_RANGE
from heartglass.results import FORMAT_VERSION

# The worklist sort key (`exams.place`) stores the exam ID in 40 bits.
MAX_ID = 2**40 - 1
Id = Annotated[int, Field(ge=1, le=MAX_ID)]
Name = Annotated[str, Field(min_length=1, max_length=200)]
Labels = Annotated[list[Name], Field(max_length=200)]
State = Literal["queued", "triaged", "done", "failed"]
EventKind = Literal["review", "first-read", "correction", "analysis", "patient", "superseded"]
Speed = Annotated[float, Field(ge=SPEED_RANGE[0], le=SPEED_RANGE[1], description="mm/s")]
Gain = Annotated[float, Field(ge=GAIN_RANGE[0], le=GAIN_RANGE[1], description="mm/mV")]


class ReportFragments(NamedTuple):
    """A report's CSS, and its HTML before (`summary`) and after (`details`) the tracing."""

    style: str
    summary: str
    details: str


class AnalysisOutcome(NamedTuple):
    """Column values to store. `analysis` is None after triage or a failure."""

    exam: dict[str, Any]
    analysis: dict[str, Any] | None = None


class HolterReport(NamedTuple):
    """The column values of a long recording's exam and analysis, and its PDF."""

    input_hash: str
    exam: dict[str, Any]
    analysis: dict[str, Any]
    pdf: bytes


class RequestModel(BaseModel):
    """Rejects unknown fields and non-finite numbers."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class VersionedRequest(RequestModel):
    revision: int | None = Field(
        default=None,
        ge=0,
        le=MAX_ID,
        description="The exam's revision when it was read. The request is refused if the exam "
        "has changed since. If null, only other readers' changes since your last fetch count.",
    )


class RowModel(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class Event(RowModel):
    revision: int
    kind: EventKind
    reader: str | None = Field(description="Null for a change that the server made.")
    created: str
    text: str


class Problem(BaseModel):
    detail: str = Field(description="The cause and the remedy.")
    changes: list[Event] = Field([], description="What changed, if the request was stale.")


class Exam(RowModel):
    id: int
    name: str = Field(description="The uploaded file's name.")
    patient: str | None = Field(description="The patient code.")
    about: str = Field(description="Age, sex, leads, length and rate.")
    received: str = Field(description="UTC, ISO 8601.")
    state: State = Field(description="A triaged exam has its findings, but no explanation yet.")
    error: str | None = Field(description="Why the last analysis failed.")
    headline: str = Field(description="The software's reading. See `conclusion`.")
    red_flags: int
    disagreements: int = Field(description="Calls against a criterion, and criteria not called.")
    reviewed: bool
    analysis_id: int | None = Field(description="The newest finished analysis.")
    place: int = Field(description="The worklist's sort key, for `after` and `before`.")
    kind: Literal["ecg", "holter"]
    revision: int = Field(description="Incremented by each change.")
    conclusion: str | None = Field(description="The statements of the newest review.")
    signed_by: str | None
    signed: str | None = Field(description="UTC, ISO 8601.")
    claimed_by: str | None = Field(description="The reader who has the exam open.")
    blinded: bool = Field(description="The software's reading is withheld until a first read.")
    # The recording time identifies a patient, so only the pages show it.
    recorded: str | None = Field(default=None, exclude=True)

    @model_validator(mode="after")
    def withhold_blinded_reading(self) -> Self:
        if self.blinded:
            self.headline, self.disagreements = "", 0
        return self


class Alerts(BaseModel):
    count: int = Field(description="Unread exams with a red flag.")
    exams: list[Exam] = Field(description="The newest of them.")


class PatientChange(VersionedRequest):
    patient: str | None = Field(max_length=200, description="Null removes the code.")


class Counts(BaseModel):
    unread: int
    reviewed: int
    queued: int
    triaged: int
    failed: int


class WorklistQuery(RequestModel):
    q: str = Field(default="", max_length=200, description="Words of a name, #number or finding.")
    patient: str = Field(default="", max_length=200, description="A whole patient code.")
    show: Literal["unread", "reviewed", "all"] = "all"
    after: int | None = Field(
        default=None, ge=0, lt=2**52, description="`next` of the page before."
    )
    before: int | None = Field(
        default=None, ge=0, lt=2**52, description="`previous` of the page after."
    )
    limit: int = Field(default=50, ge=1, le=500)


class Worklist(BaseModel):
    exams: list[Exam]
    next: int | None = Field(description="Pass it as `after`. Null on the last page.")
    previous: int | None = Field(description="Pass it as `before`. Null on the first page.")
    counts: Counts = Field(description="Over the whole room, whatever the search.")


class Accepted(BaseModel):
    id: int
    name: str
    duplicate: bool = Field(description="The room already had this signal, as exam `id`.")
    note: str | None = Field(default=None, description="What was not applied to the existing exam.")


class Refused(BaseModel):
    name: str
    reason: str


class Receipt(BaseModel):
    exams: list[Accepted] = Field(description="These are on the disk.")
    refused: list[Refused]


class Region(RequestModel):
    label: Name = Field(description="A confirmed or added finding.")
    lead: Name | None = Field(default=None, description="Null for all leads.")
    start: float = Field(ge=0, description="Seconds.")
    end: float = Field(gt=0, description="Seconds.")


class ReaderStatement(RequestModel):
    code: Name | None = Field(default=None, description="From /api/labels. Null for free text.")
    text: str = Field(
        default="", max_length=1000, description="The line; by default the code's name."
    )


Statements = Annotated[list[ReaderStatement], Field(max_length=100)]


class NewFirstRead(VersionedRequest):
    statements: Statements = Field(min_length=1)


class FirstRead(BaseModel):
    reader: str
    created: str
    statements: list[ReaderStatement]
    model_codes: list[str] | None = Field(description="The codes that the software stated.")


class ReviewFields(RequestModel):
    analysis_id: Id | None = Field(
        default=None, description="Refused unless this is still the newest."
    )
    confirmed: Labels = Field([], description="Each finding is either confirmed or rejected.")
    rejected: Labels = []
    added: Labels = Field([], description="Codes from /api/labels that are not among the findings.")
    unreadable: bool = Field(False, description="Keeps the exam out of the exported manifest.")
    rating: int | None = Field(
        None, ge=1, le=5, description="The explanation: 1 misleads, 5 helps."
    )
    comment: str = Field(default="", max_length=5000)
    regions: list[Region] = Field([], max_length=200, description="What the reader relied on.")
    speed: Speed = MM_PER_S
    gain: Gain = MM_PER_MV


class NewReview(ReviewFields, VersionedRequest):
    statements: Statements | None = Field(
        None, description="The conclusion in report order, in place of confirmed, rejected, added."
    )


class Review(ReviewFields, RowModel):
    statements: list[ReaderStatement]
    model_codes: list[str] | None = Field(description="The software's codes that were reviewed.")
    id: int
    exam_id: int
    reader: str
    created: str = Field(description="UTC, ISO 8601.")
    model_hash: str | None = Field(description="Null if the exam could not be analysed.")


class Analysis(RowModel):
    id: int
    created: str
    model_hash: str
    corrected_by: str | None = Field(description="The reader who last moved a wave boundary.")
    result: dict[str, Any] = Field(description="As `heartglass interpret --json` prints it.")
    beats: dict[str, Any] = Field(description="Wave boundaries in seconds, an entry per beat.")

    def list_statements(self) -> list[ReaderStatement]:
        """The software's conclusion: its statements, after the red flags that none represents."""
        findings = [{"code": f["label"], "text": f["name"]} for f in self.result["findings"]]
        statements = self.result.get("statements", findings)
        codes = {statement["code"] for statement in statements}
        flags = [
            {"code": flag.get("code"), "text": flag["name"]}
            for flag in self.result.get("red_flags", ())
            if flag.get("code") not in codes - {None}
        ]
        return [ReaderStatement(code=s["code"], text=s["text"]) for s in (*flags, *statements)]


class ExamInFull(Exam):
    format_version: int = FORMAT_VERSION
    analysis: Analysis | None
    reviews: list[Review]
    first_read: FirstRead | None
    events: list[Event]


class Reanalysis(VersionedRequest):
    restore: Id | None = Field(
        default=None, description="An earlier analysis, whose boundaries to use."
    )


class Correction(VersionedRequest):
    analysis_id: Id | None = Field(
        default=None, description="Refused unless this is still the newest."
    )
    boundary: Literal["p_on", "p_off", "qrs_on", "qrs_off", "t_off"]
    beat: int = Field(ge=0, description="Counted from 0.")
    seconds: float | None = Field(description="The new time. Null marks a P or T wave as absent.")
    every_beat: bool = Field(True, description="Change the other beats of the usual shape alike.")


class Changes(RequestModel):
    pr: float | None = Field(default=None, description="ms")
    qrs: float | None = Field(default=None, description="ms")
    qt: float | None = Field(default=None, description="ms")
    rate: float | None = Field(default=None, description="bpm")
    st: float | None = Field(default=None, description="mV, 60 ms after the J point")
    leads: Name | None = Field(
        default=None, description="Where `st` applies: a lead, or a territory."
    )
