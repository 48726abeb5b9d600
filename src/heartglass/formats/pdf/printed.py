"""Parsing the text of an ECG printout. Only numbers, sex, time and lead names are returned."""

import re
from contextlib import suppress
from datetime import datetime

from heartglass.ecg.leads import STANDARD
from heartglass.formats.channel_names import parse_lead_name

_NUMBER = r"(?<![\d.,])(\d{1,3}(?:[.,]\d{1,2})?)"
_MM = r"\s?(?:mm|мм|毫米)\s?/\s?"
_SPEED = re.compile(rf"{_NUMBER}{_MM}(?:s|с|秒|초|giây)", re.I)  # noqa: RUF001
_GAIN = re.compile(rf"(?:{_NUMBER} ?/ ?)?{_NUMBER}{_MM}(?:mv|мв|毫伏)", re.I)
_CHEST_FIRST = re.compile(r"(chest|precord|brust|V1).*mm ?/ ?mV.*(limb|extrem|periph)", re.I)
_LEAD_WORD = r"(?:lead|ableitung|d[ée]riva\w+|afleiding|avledning|odprowadzenie|отведение)"
_LEAD_MENTION = re.compile(rf"(?i:{_LEAD_WORD})[ -](I{{1,3}})\b|\b(I{{1,3}}) ?(?:导联|誘導|유도)")
_LABEL_FILLER = re.compile(rf"{_LEAD_WORD}|rh?[iy]th?m\w*|strip|long|e[ck]g|导联|誘導", re.I)
_OTHER_LABEL = re.compile(r"V\dR|V[7-9]|-AVR|[XYZ]")
_SIMULTANEOUS = re.compile(r"\bsimult[aá]n|\bsynchron|同步|同時", re.I)

_SEPARATOR = r"[ \t:=.]*(?:[(\[]?ms[)\]]?[ \t:=]*)?"
# One optional word, such as "interval" or "Dauer".
_DURATION = rf"(?:[ -]?(?i:int|d|zeit|time|间期|时限|間隔|時間|幅)[^\W\d]*)?{_SEPARATOR}"
_AXIS_WORD = r"(?i:ax[ie]s?|achsen?|winkel|eje|ass[ei]|eixo|as|电轴|軸)"
_ANGLE = r"[-+]?\d{1,3}|\*+|-+"
_MEASUREMENTS = {
    "heart_rate": (
        rf"(?i:vent\w*\.? ?(?:rate|freq\w*)|heart ?rate|herzfrequenz|\b(?:HR|HF|FC|ЧСС)|心率|心拍数"
        rf"|^rate){_SEPARATOR}(\d{{2,3}})\b",
        r"(?<![\d/.,-])(\d{2,3})\s?(?i:bpm|/ ?min|lpm|spm|уд|次/分)",
    ),
    "pr": (rf"(?<![\w/-])P-?[RQ]{_DURATION}(\d{{2,3}})(?![\d/])",),
    "qrs": (rf"(?<![\w/-])QRS{_DURATION}(\d{{2,3}})(?![\d/]|\s?(?:°|deg))",),
    "qt": (rf"(?<![\w/-])QT(?: ?/ ?QTc\w*(?:[ -]?\(?Baz\w*\)?)?)?{_DURATION}(\d{{3}})(?!\d)",),
    "qtc_bazett": (rf"QTc ?\(?B(?:az\w*)?\)?{_DURATION}(?:\d{{3}} ?/ ?)?(\d{{3}})\b",),
    "qtc": (rf"QTc ?\(?F(?:r\w*)?\)?{_DURATION}(?:\d{{3}} ?/ ?)?(\d{{3}})\b",),
    "axis": (
        rf"P ?[-/] ?(?:R|QRS) ?[-/] ?T[^\d\n*]*?(?:{_ANGLE})[ \t/°]+([-+]?\d{{1,3}})[ \t/°]",
        rf"(?:QRS[ -]?{_AXIS_WORD}|{_AXIS_WORD} QRS){_SEPARATOR}([-+]?\d{{1,3}})\b",
    ),
}
_AGE_UNITS_PER_YEAR = {
    r"(?i:y(?:ea)?rs?|y/?o|jahre?|ans|años|anni|anos|jaar|år|lat|лет|года?)\b|[YJ]\b|岁|歳|세": 1,
    r"(?i:mo|months?|monate?|mois|meses|mesi)\b|(?<=0\d\d)M\b": 12,
    r"(?i:wks?|weeks?|wochen?)\b": 365.25 / 7,
    r"(?i:days?|tage?|jours?|días)\b": 365.25,
}
_AGE_WORD = r"(?i:\b(?:age|alter|âge|edad|età|idade|leeftijd|wiek|возраст)|年龄|年齢)"
_SEX_WORD = r"\b(?:sexe?|sexo|sesso|gender|geschlecht)[ \t:]+"
_SEXES = {
    "male": r"\b(?:male|männlich|masculin[o]?|homme|hombre|varón|maschi(?:o|le)|mannelijk"
    r"|mężczyzna|муж(?:ской)?|男性?)\b"
    rf"|{_SEX_WORD}M\b",
    "female": r"\b(?:female|weiblich|f[ée]minin[o]?|femenino|femme|mujer|femmin(?:a|ile)"
    r"|vrouwelijk|kobieta|жен(?:ский)?|女性?)\b"
    rf"|{_SEX_WORD}[FW]\b",
}
_DATE_AND_TIME = re.compile(
    r"(\d{1,4}[-./ ]\w{1,9}[-./ ]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4}),?(?: at)?[ \t]"
    r"(\d\d?):(\d\d)(?::(\d\d))? ?([AP]M)?"
)
_DATE_FORMATS = ("%d.%m.%Y", "%Y-%m-%d", "%Y/%m/%d", "%d-%b-%Y", "%d %b %Y", "%d %B %Y",
                 "%B %d, %Y", "%b %d, %Y", "%d/%m/%Y", "%m/%d/%Y")  # fmt: skip
_OTHER_DATE = re.compile(r"(?i)(birth|born|dob|geb|naiss|nac|nasc|print|druck|compar)[^\d\n]*$")


def parse_speeds(text: str) -> set[float]:
    """The paper speeds in mm/s."""
    return {float(value.replace(",", ".")) for value in _SPEED.findall(text)} - {0}


def parse_gains(text: str) -> list[float]:
    """The distinct gains in mm/mV. Of two, the first is for the limb leads."""
    values = [float(v.replace(",", ".")) for pair in _GAIN.findall(text) for v in pair if v]
    gains = list(dict.fromkeys(filter(None, values)))
    return gains[::-1] if _CHEST_FIRST.search(text) else gains


def parse_lead_label(phrase: str) -> str | None:
    """The lead that a short phrase such as "aVR", "Rhythm II" or "V1 10 mm/mV" names."""
    words = re.findall(r"-?\w+", _GAIN.sub("", _SPEED.sub("", phrase)).replace("- ", "-"))
    if len(words) == 1 and _OTHER_LABEL.fullmatch(name := words[0].upper()):
        return {"-AVR": "-aVR", "X": "vx", "Y": "vy", "Z": "vz"}.get(name, name)
    lead = parse_lead_name("".join(word for word in words if not _LABEL_FILLER.fullmatch(word)))
    return lead if lead in STANDARD else None


def parse_single_lead(text: str) -> str | None:
    """The lead that the text of a watch's printout mentions, as in "25 mm/s, Lead I, 512 Hz"."""
    leads = {before or after for before, after in _LEAD_MENTION.findall(text)}
    return leads.pop() if len(leads) == 1 else None


def has_simultaneous_caption(text: str) -> bool:
    return bool(_SIMULTANEOUS.search(text))


def parse_measurements(text: str) -> dict[str, float]:
    measurements: dict[str, float] = {}
    for name, patterns in _MEASUREMENTS.items():
        for pattern in patterns:
            if match := re.search(pattern, text, re.M):
                measurements.setdefault(name, float(match[1]))
    return measurements


def parse_age(text: str) -> float | None:
    """The age in years. A unit below a year counts only after "Age" or in parentheses."""
    for unit, per_year in _AGE_UNITS_PER_YEAR.items():
        if match := re.search(rf"(?:{_AGE_WORD}[ \t:]*|\()(\d{{1,3}}) ?(?:{unit})", text):
            return int(match[1]) / per_year
    if match := re.search(rf"{_AGE_WORD}[ \t:]*(\d{{1,3}})(?![\w./-])", text):
        return int(match[1])
    # Without a label, only a phrase that begins with the age: not "under 22 years".
    years = next(iter(_AGE_UNITS_PER_YEAR))
    ages = set(re.findall(rf"(?:^|\t|, )(\d{{1,3}}) ?(?:{years})", text, re.M))
    return int(ages.pop()) if len(ages) == 1 else None


def parse_sex(text: str) -> str | None:
    sexes = [sex for sex, pattern in _SEXES.items() if re.search(pattern, text, re.I)]
    return sexes[0] if len(sexes) == 1 else None


def parse_recording_time(text: str) -> datetime | None:
    """The first date that has a time of day, unless day and month could be swapped."""
    match = _DATE_AND_TIME.search(text)
    if not match or _OTHER_DATE.search(text[max(match.start() - 40, 0) : match.start()]):
        return None
    hour, minute, second = (int(value or 0) for value in match.groups()[1:4])
    hour = hour % 12 + 12 * (match[5] == "PM") if match[5] else hour
    times = set()
    for date_format in _DATE_FORMATS:
        with suppress(ValueError):
            day = datetime.strptime(match[1], date_format)
            times.add(day.replace(hour=hour, minute=minute, second=second))
    # Some systems print a birth date with the time 00:00.
    return times.pop() if len(times) == 1 and (hour or minute) else None
