"""Writers of one small ECG in each format, following its specification, with fake patient data."""

import base64
import binascii
import datetime
import json
import struct
import zlib

import edfio
import h5py
import numpy as np
import openpyxl
import pydicom
import pydicom.examples
import scipy.io

PATIENT_NAME, BIRTH_DATE, RECORDING_DATE = (
    "Zwicknagel",
    datetime.date(1961, 7, 23),
    datetime.date(2020, 3, 1),
)
IDENTIFYING_STRINGS = (PATIENT_NAME.lower(), "1961", "23.07", "07-23", "jul 23")
LEADS, FS = ["I", "II"], 500
MICROVOLTS = np.random.default_rng(0).integers(-1500, 1500, (2, 1000)).astype("<i2")
MILLIVOLTS = MICROVOLTS / 1000


def write_muse(path, signal=MICROVOLTS):
    leads = "".join(
        f"<LeadData><LeadID>{lead}</LeadID><LeadSampleCountTotal>{len(row)}</LeadSampleCountTotal>"
        "<LeadAmplitudeUnitsPerBit>1</LeadAmplitudeUnitsPerBit>"
        f"<LeadAmplitudeUnits>MICROVOLTS</LeadAmplitudeUnits>"
        f"<LeadDataCRC32>{zlib.crc32(row.tobytes())}</LeadDataCRC32>"
        f"<WaveFormData>{base64.b64encode(row.tobytes()).decode()}</WaveFormData></LeadData>"
        for lead, row in zip(LEADS, signal, strict=True)
    )
    path.write_text(
        '<?xml version="1.0"?>\n<!DOCTYPE RestingECG SYSTEM "restecg.dtd">\n<RestingECG>'
        f"<PatientDemographics><PatientLastName>{PATIENT_NAME}</PatientLastName><Gender>FEMALE</Gender>"
        f"<DateofBirth>{BIRTH_DATE:%m-%d-%Y}</DateofBirth></PatientDemographics><TestDemographics>"
        f"<AcquisitionDate>{RECORDING_DATE:%m-%d-%Y}</AcquisitionDate>"
        "<AcquisitionTime>10:00:00</AcquisitionTime></TestDemographics><RestingECGMeasurements>"
        "<PRInterval>0</PRInterval><QTInterval>388</QTInterval><RAxis>270</RAxis>"
        "</RestingECGMeasurements><Waveform><WaveformType>Rhythm</WaveformType>"
        f"<SampleBase>{FS}</SampleBase>{leads}</Waveform></RestingECG>"
    )


def write_philips(path, signal=MICROVOLTS):
    path.write_text(
        '<?xml version="1.0" encoding="utf-16"?><restingecgdata><documentinfo>'
        "<documenttype>PhilipsECG</documenttype><documentversion>1.04</documentversion>"
        f'</documentinfo><dataacquisition date="{RECORDING_DATE}" time="10:00:00"/><patient>'
        f"<generalpatientdata><name><lastname>{PATIENT_NAME}</lastname></name><sex>Female</sex>"
        f"<age><dateofbirth>{BIRTH_DATE}</dateofbirth></age></generalpatientdata></patient><waveforms>"
        f'<parsedwaveforms dataencoding="Plain" leadlabels="I II" samplespersecond="{FS}" '
        f'resolution="1" durationperchannel="{signal.shape[1] * 1000 // FS}">'
        f"{' '.join(map(str, signal.ravel()))}</parsedwaveforms></waveforms></restingecgdata>",
        encoding="utf-16",
    )


def write_aecg(path, signal=MICROVOLTS, step_s=1 / FS):
    leads = "".join(
        f'<component><sequence><code code="MDC_ECG_LEAD_{lead}"/><value><origin value="0.1" '
        'unit="mV"/><scale value="1" unit="uV"/>'
        f"<digits>{' '.join(map(str, row - 100))}</digits></value></sequence></component>"
        for lead, row in zip(LEADS, signal, strict=True)
    )
    path.write_text(
        '<AnnotatedECG xmlns="urn:hl7-org:v3"><effectiveTime>'
        f'<low value="{RECORDING_DATE:%Y%m%d}1000"/>'
        "</effectiveTime><componentOf><timepointEvent><componentOf><subjectAssignment><subject>"
        f"<trialSubject><subjectDemographicPerson><name>{PATIENT_NAME}</name>"
        f'<administrativeGenderCode code="F"/><birthTime value="{BIRTH_DATE:%Y%m%d}"/>'
        "</subjectDemographicPerson></trialSubject></subject></subjectAssignment></componentOf>"
        "</timepointEvent></componentOf><component><series><component><sequenceSet><component>"
        f'<sequence><code code="TIME_RELATIVE"/><value><increment value="{step_s}" unit="s"/>'
        f"</value></sequence></component>{leads}</sequenceSet></component></series></component>"
        "</AnnotatedECG>"
    )


def prepend_crc(data):
    return struct.pack("<H", binascii.crc_hqx(data, 0xFFFF)) + data


def write_scp(path, starts=(1, 1)):
    def build_section(number, body, reserved=b""):
        body += b"\0" * (len(body) % 2)
        return prepend_crc(struct.pack("<HIBB6s", number, 16 + len(body), 20, 20, reserved) + body)

    tags = {0: PATIENT_NAME.encode() + b"\0", 8: b"\2"}
    tags |= {
        k: struct.pack("<HBB", d.year, d.month, d.day)
        for k, d in ((5, BIRTH_DATE), (25, RECORDING_DATE))
    }
    count = MICROVOLTS.shape[1]
    bodies = {
        1: b"".join(struct.pack("<BH", k, len(v)) + v for k, v in tags.items()) + b"\xff\0\0",
        3: b"\2\4"
        + b"".join(struct.pack("<IIB", s, s + count - 1, k) for k, s in enumerate(starts, 1)),
        6: struct.pack("<HHBB2H", 1000, 10**6 // FS, 0, 0, 2 * count, 2 * count)
        + MICROVOLTS.tobytes(),
    }
    sections = {number: build_section(number, body) for number, body in bodies.items()}
    pointers, offset = struct.pack("<HII", 0, 56, 7), 63
    for number, data in sections.items():
        pointers += struct.pack("<HII", number, len(data), offset)
        offset += len(data)
    record = build_section(0, pointers, b"SCPECG") + b"".join(sections.values())
    path.write_bytes(prepend_crc(struct.pack("<I", 6 + len(record)) + record))


def write_ishne(path, signal=MICROVOLTS, codes=(5, 6), declared_count=None):
    header = bytearray(522)
    header[:8], header[68 : 68 + len(PATIENT_NAME)] = b"ISHNE1.0", PATIENT_NAME.encode()
    struct.pack_into("<4i", header, 10, 0, declared_count or signal.shape[1], 522, 522)
    dates = (part for d in (BIRTH_DATE, RECORDING_DATE) for part in (d.day, d.month, d.year))
    struct.pack_into("<8h", header, 128, 2, 0, *dates)
    struct.pack_into("<3h", header, 156, 2, *codes)
    struct.pack_into("<2h", header, 206, 1000, 1000)
    struct.pack_into("<h", header, 272, FS)
    header[8:] = prepend_crc(header[10:])
    path.write_bytes(header + signal.T.tobytes())


def write_edf(path, labels=("ECG I", "ECG II"), extra_signals=(), seconds=0.5):
    signal_class, file = (
        (edfio.BdfSignal, edfio.Bdf) if path.suffix == ".bdf" else (edfio.EdfSignal, edfio.Edf)
    )
    ranges = {"physical_range": (-2000, 2000), "digital_range": (-2000, 2000)}
    signals = [
        signal_class(
            row.astype(float), 250 / seconds, label=label, physical_dimension="uV", **ranges
        )
        for label, row in zip(labels, np.resize(MICROVOLTS, (len(labels), 1000)), strict=True)
    ]
    file(
        [*signals, *extra_signals],
        patient=edfio.Patient(sex="F", birthdate=BIRTH_DATE, name=PATIENT_NAME),
        recording=edfio.Recording(startdate=RECORDING_DATE),
        data_record_duration=seconds,
        annotations=(),
    ).write(path)


def write_dicom(path):
    dataset = pydicom.dcmread(pydicom.examples.get_path("waveform"))
    dataset.PatientName, dataset.PatientBirthDate = PATIENT_NAME, f"{BIRTH_DATE:%Y%m%d}"
    dataset.PatientAge, dataset.StudyDate = "", f"{RECORDING_DATE:%Y%m%d}"
    del dataset.WaveformSequence[1:], dataset.WaveformAnnotationSequence[11:]
    group = dataset.WaveformSequence[0]
    del group.ChannelDefinitionSequence[2:]
    group.NumberOfWaveformChannels, group.NumberOfWaveformSamples = MICROVOLTS.shape
    group.SamplingFrequency, group.WaveformData = FS, MICROVOLTS.T.tobytes()
    for channel in group.ChannelDefinitionSequence:
        channel.ChannelSensitivity = 1
    dataset.save_as(path)


def write_wfdb(path):
    path.with_suffix(".dat").write_bytes(MICROVOLTS.T.tobytes())
    lines = [f"{path.stem}.dat 16x1:0+0 1000(0)/mV 16 0 0 0 0 {lead}" for lead in LEADS]
    comments = [f"# {PATIENT_NAME}, born {BIRTH_DATE}", "# Age: 58", "# Sex: F"]
    path.write_text("\n".join([f"{path.stem} 2 {FS} 1000", *lines, *comments]))


def _build_rows():
    samples = ([k / FS, *row] for k, row in enumerate(MICROVOLTS.T.tolist()))
    return [[PATIENT_NAME, f"{BIRTH_DATE}"], [], ["time", "I (uV)", "II (uV)"], *samples]


def write_csv(path):
    path.write_text("\n".join(",".join(map(str, row)) for row in _build_rows()))


def write_xlsx(path, sheets=("ECG",)):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Age", 58])
    for sheet in map(workbook.create_sheet, sheets):
        for row in _build_rows():
            sheet.append(row)
    workbook.save(path)


WATCH_METADATA = (
    f'Name,{PATIENT_NAME}\nDate of Birth,"Jul 23, 1961"\n'
    f"Recorded Date,{RECORDING_DATE} 10:00:00 +0100\n"
    'Symptoms,\nDevice,"Watch6,2"\nSample Rate,500 hertz\n\n\nLead,Lead I\nUnit,µV\n\n'
)


def write_apple_watch(path):
    path.write_text(WATCH_METADATA + "\n".join(f"{x:.3f}" for x in MICROVOLTS[0]), "utf-8")


METADATA = {"fs": FS, "unit": "mV", "leads": LEADS, "age": 58, "sex": "F", "patient": PATIENT_NAME}


def write_npz(path):
    np.savez_compressed(path, ecg=MILLIVOLTS, t=np.arange(1000), **METADATA)


def write_matlab(path):
    metadata = METADATA | {"leads": np.array(LEADS, object)}
    scipy.io.savemat(path, {"ECG": {"data": MILLIVOLTS, **metadata}})


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file.create_dataset(f"{PATIENT_NAME}/signal", data=MILLIVOLTS.T).attrs.update(METADATA)


def write_cardiosoft(path):
    def format_date(date):
        return f"<Day>{date.day}</Day><Month>{date.month}</Month><Year>{date.year}</Year>"

    leads = "".join(
        f'<WaveformData lead="{lead}">\n{",".join(map(str, row))},</WaveformData>'
        for lead, row in zip(LEADS, MICROVOLTS, strict=True)
    )
    path.write_text(
        f"<CardiologyXML><ObservationDateTime><Hour>10</Hour>{format_date(RECORDING_DATE)}"
        f"</ObservationDateTime><PatientInfo><Name><FamilyName>{PATIENT_NAME}</FamilyName></Name>"
        f"<BirthDateTime>{format_date(BIRTH_DATE)}</BirthDateTime><Gender>FEMALE</Gender>"
        f'</PatientInfo><StripData><SampleRate units="Hz">{FS}</SampleRate>'
        f'<Resolution units="uVperLsb">1</Resolution>{leads}</StripData></CardiologyXML>'
    )


def write_mortara(path):
    channels = "".join(
        f'<CHANNEL OFFSET="0" BITS="16" FORMAT="SIGNED" UNITS_PER_MV="1000" DURATION="{len(row)}" '
        f'SAMPLE_FREQ="{FS}" NAME="{lead}" ENCODING="BASE64" '
        f'DATA="{base64.b64encode(row.tobytes()).decode()}"/>'
        for lead, row in zip(LEADS, MICROVOLTS, strict=True)
    )
    path.write_text(
        '<?xml version="1.0"?>\n<ECG ACQUISITION_TIME="20200301100000" AGE="58" AGE_UNITS="Y">'
        f'<SUBJECT LAST_NAME="{PATIENT_NAME}" GENDER="Female" DOB="19610723"/>{channels}</ECG>'
    )


def write_fhir(path):
    components = [
        {
            "code": {"coding": [{"code": code}]},
            "valueSampledData": {
                "origin": {"value": -2, "unit": "mV"},
                "factor": 0.001,
                "period": 1000 / FS,
                "dimensions": 1,
                "data": " ".join(map(str, row + 2000)),
            },
        }
        for code, row in zip(("131329", "131330"), MICROVOLTS, strict=True)
    ]
    patient = {"resourceType": "Patient", "name": [{"family": PATIENT_NAME}], "gender": "female"}
    observation = {"resourceType": "Observation", "effectiveDateTime": "2020-03-01T10:00:00Z"}
    resources = [patient | {"birthDate": str(BIRTH_DATE)}, observation | {"component": components}]
    entries = [{"resource": resource} for resource in resources]
    path.write_text(json.dumps({"resourceType": "Bundle", "entry": entries}))


def write_kardia_json(path):
    samples = dict(zip(("leadI", "leadII"), (MICROVOLTS * 2).tolist(), strict=True))
    raw = {"frequency": FS, "amplitudeResolution": 500, "samples": samples}
    path.write_text(json.dumps({"patientID": PATIENT_NAME, "data": {"raw": raw}}))


def write_atc(path):
    blocks = {b"fmt ": struct.pack("<BHHBH", 1, FS, 500, 0, 0)}
    blocks |= {b"ecg ": (MICROVOLTS[0] * 2).tobytes(), b"ecg2": (MICROVOLTS[1] * 2).tobytes()}
    encoded = [name + struct.pack("<I", len(data)) + data for name, data in blocks.items()]
    body = b"".join(block + struct.pack("<I", sum(block)) for block in encoded)
    path.write_bytes(b"ALIVE\0\0\0\3\0\0\0" + body)


def write_mfer(path):
    # 2 ms, 1 uV, blocks of 1000 samples, two channels, one sequence, the lead codes, the waveform.
    definitions = "0b0301fd02 0c0300fa01 040203e8 050102 060101 3f0003090101 3f0103090102 1e820fa0"
    preamble = b"@ " + b"MFR ".ljust(32)
    path.write_bytes(preamble + bytes.fromhex(definitions) + MICROVOLTS.astype(">i2").tobytes())


# File name -> (format name, writer).
WRITERS = {
    "muse.xml": ("GE MUSE XML", write_muse),
    "philips.xml": ("Philips XML", write_philips),
    "aecg.xml": ("HL7 aECG", write_aecg),
    "cardiosoft.xml": ("GE CardioSoft XML", write_cardiosoft),
    "mortara.xml": ("Mortara XML", write_mortara),
    "fhir.json": ("FHIR", write_fhir),
    "kardia.json": ("Kardia JSON", write_kardia_json),
    "a.atc": ("Kardia ATC", write_atc),
    "a.mwf": ("MFER", write_mfer),
    "a.scp": ("SCP-ECG", write_scp),
    "a.ecg": ("ISHNE", write_ishne),
    "a.edf": ("EDF", write_edf),
    "a.bdf": ("EDF", write_edf),
    "a.dcm": ("DICOM", write_dicom),
    "r.hea": ("WFDB", write_wfdb),
    "a.csv": ("CSV", write_csv),
    "watch.csv": ("CSV", write_apple_watch),
    "a.xlsx": ("Excel", write_xlsx),
    "a.npz": ("NumPy", write_npz),
    "a.mat": ("MATLAB", write_matlab),
    "a.h5": ("HDF5", write_hdf5),
}


def write_example(directory, name):
    WRITERS[name][1](directory / name)
    return directory / name


def corrupt_bytes(data, rng):
    """Randomly change, insert or delete a few bytes, mostly near the start, where sizes are."""
    data = bytearray(data)
    for _ in range(rng.integers(1, 5)):
        offset = int(len(data) * rng.random() ** rng.choice([1, 4]))
        alphabet = b'0123456789e-.,;:/x"#~ \n\t\x00\xff' if rng.random() < 0.5 else rng.bytes(9)
        junk = bytes(rng.choice(list(alphabet), rng.integers(4)).tolist())
        data[offset : offset + (3 if rng.random() < 0.1 else len(junk))] = junk
    return bytes(data[: rng.integers(len(data))] if rng.random() < 0.1 else data)
