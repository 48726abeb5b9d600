import numpy as np
import pytest

import heartglass as hg

MICROVOLTS = np.random.default_rng(0).normal(0, 600, 200).round(3)
# Language -> (metadata lines, thousands separator, decimal separator).
EXPORTS = {
    "English": ('Device,"Watch6,2"|Sample Rate,512.5 hertz|||Lead,Lead I|Unit,µV', "", "."),
    "grouped": ('Device,"Watch6,2"|Sample Rate,512.5 hertz|||Lead,Lead I|Unit,µV', ",", "."),
    "German": ('Gerät,"Watch6,2"|Messrate,512,5 Hertz|||Ableitung,I|Einheit,µV', ".", ","),
    "French": (
        'Appareil,"Watch6,2"|Fréquence,"512,5\xa0hertz"|||Dérivation,Dérivation I|Unité,µV',
        "\u202f",
        ",",
    ),
    "Spanish, no device": ("Frecuencia,512,5 hercios|||Derivación,Derivación I|Unidad,µV", "", ","),
    "Russian": ('Часы,"Watch6,2"|Частота,512,5 герца|||Отведение,Отведение I|Единица,мкВ', "", ","),
    "Japanese": ('デバイス,"Watch6,2"|レート,512.5ヘルツ|||リード,第Ⅰ誘導|単位,µV', "", "."),
    "Chinese": ('设备,"Watch6,2"|采样速率,512.5赫兹|||导联,导联I|单位,µV', "", "."),
    "saved again": ("Gerät;Watch6,2|Messrate;512,5 Hertz|;|Ableitung;I|Einheit;µV|;", "", ","),
}  # fmt: skip


@pytest.mark.parametrize("language", EXPORTS)
def test_apple_watch_export_reads_the_same_in_any_language(tmp_path, language):
    metadata, thousands_separator, decimal_separator = EXPORTS[language]
    translation = str.maketrans({",": thousands_separator, ".": decimal_separator})
    lines = [*metadata.split("|"), "", *(f"{x:,}".translate(translation) for x in MICROVOLTS)]
    (tmp_path / "ecg.csv").write_text("\n".join(lines), "utf-8")
    ecg = hg.read(tmp_path / "ecg.csv")
    assert (ecg.leads, ecg.fs) == (("I",), 512.5)
    np.testing.assert_allclose(ecg.signal[0], MICROVOLTS / 1000, atol=1e-6)


@pytest.mark.parametrize(
    ("birth_date", "age"), [("02/01/1980", 44), ("02/11/1980", None), ("", None)]
)
def test_apple_watch_age_requires_unambiguous_birth_date(tmp_path, birth_date, age):
    metadata = f"Born,{birth_date}|Taken,2024-06-01 10:00:00 +0100|{EXPORTS['English'][0]}|1.5|2.5"
    (tmp_path / "ecg.csv").write_text(metadata.replace("|", "\n"), "utf-8")
    assert hg.read(tmp_path / "ecg.csv").age == age


def test_polar_sensor_logger_uses_sensor_timestamps(tmp_path):
    delays = np.random.default_rng(0).random(200).cumsum() / 100
    rows = [
        f"2024-01-01T10:15:{k / 130 + delay:06.3f};{6 * 10**17 + k * 7692308};{k / 0.13};{x:.0f}"
        for k, (x, delay) in enumerate(zip(MICROVOLTS, delays, strict=True))
    ]
    header = "Phone timestamp;sensor timestamp [ns];timestamp [ms];ecg [uV]"
    (tmp_path / "h10.txt").write_text("\n".join([header, *rows]))
    ecg = hg.read(tmp_path / "h10.txt")
    assert ecg.fs == pytest.approx(130)
    np.testing.assert_allclose(ecg.signal[0], MICROVOLTS / 1000, atol=6e-4)


def test_only_ecgloggers_own_layout_implies_millivolts(tmp_path):
    def read_log(start):
        rows = [f"{start + k * 7692308},{x / 1000},{'' if k % 90 else 71}" for k, x in samples]
        (tmp_path / "h10.csv").write_text("\n".join(["time,ecg,hr", *rows]))
        return hg.read(tmp_path / "h10.csv")

    samples = list(enumerate(MICROVOLTS))
    ecg = read_log(17 * 10**17)
    np.testing.assert_allclose(ecg.signal[0], MICROVOLTS / 1000, atol=1e-6)
    assert ecg.device == {"heart_rate": 71}
    with pytest.raises(hg.HeartglassError, match="--unit"):
        read_log(0)
