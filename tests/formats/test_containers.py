import re
import struct
import zipfile

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io

import heartglass as hg
from tests.formats import writers
from tests.formats.writers import MILLIVOLTS

OPTIONS = {"fs": 500, "unit": "mV", "leads": "I,II"}
STACK = np.stack([MILLIVOLTS * 0, MILLIVOLTS, -MILLIVOLTS])


def save_variables(path, **variables):
    if path.suffix == ".h5":
        with h5py.File(path, "w") as file:
            file.update(variables)
    elif path.suffix == ".mat":
        scipy.io.savemat(path, variables, do_compression=True)
    elif path.suffix == ".npz":
        np.savez(path, **variables)
    else:
        np.save(path, *variables.values())
    return path


def assert_ecg_matches(ecg, expected=MILLIVOLTS):
    assert (ecg.leads, ecg.fs) == (("I", "II"), 500)
    np.testing.assert_allclose(ecg.signal, expected, atol=1e-6)


@pytest.fixture(params=["a.npz", "a.mat", "a.h5"])
def container_path(request, tmp_path):
    return tmp_path / request.param


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.mat", "a.h5"])
@pytest.mark.parametrize("array", [MILLIVOLTS, MILLIVOLTS.T, STACK[1:2]], ids=range(3))
def test_array_without_metadata_requires_options_in_either_orientation(tmp_path, name, array):
    path = save_variables(tmp_path / name, whatever=array)
    with pytest.raises(hg.HeartglassError, match=r"--fs.*--unit.*--leads"):
        hg.read(path)
    assert_ecg_matches(hg.read(path, **OPTIONS))


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.mat", "a.h5"])
@pytest.mark.parametrize(
    "stack", [STACK, STACK.swapaxes(1, 2), np.asfortranarray(STACK)], ids=range(3)
)
def test_stack_requires_an_index(tmp_path, name, stack):
    path = save_variables(tmp_path / name, tracings=stack)
    assert_ecg_matches(hg.read(f"{path}#1", **OPTIONS))
    for member in ("", "#3"):
        with pytest.raises(hg.HeartglassError, match="holds 3 ECGs"):
            hg.read(f"{path}{member}", **OPTIONS)


def test_reads_one_variable_per_lead(container_path):
    i, ii = MILLIVOLTS
    assert_ecg_matches(
        hg.read(
            save_variables(container_path, DI=i, Lead_II=ii, resp=i, Sampling_Rate=500, units="mV")
        ).select(["I", "II"])
    )


def test_ambiguous_variables_require_a_member_name(container_path):
    save_variables(
        container_path, raw=-MILLIVOLTS, filtered=MILLIVOLTS, time=np.arange(1000), Fs=500
    )
    with pytest.raises(hg.HeartglassError, match="2 of its arrays"):
        hg.read(container_path, **OPTIONS)
    assert_ecg_matches(hg.read(f"{container_path}#filtered", unit="mV", leads="I,II"))


def test_each_group_has_its_own_rate(tmp_path):
    variables = {"fs": 100, "1/ecg": -MILLIVOLTS, "1/fs": 250, "2/ecg": MILLIVOLTS, "2/fs": 500}
    assert_ecg_matches(
        hg.read(f"{save_variables(tmp_path / 'a.h5', **variables)}#2", unit="mV", leads="I,II")
    )


def test_matlab_4_and_7_3(tmp_path):
    scipy.io.savemat(tmp_path / "old.mat", {"val": MILLIVOLTS}, format="4")
    assert_ecg_matches(hg.read(tmp_path / "old.mat", **OPTIONS))
    with h5py.File(tmp_path / "new.mat", "w", userblock_size=512) as file:

        def add_variable(name, kind, values, **options):
            dataset = file.create_dataset(name, data=np.array(values, ndmin=2, **options).T)
            dataset.attrs["MATLAB_class"] = np.bytes_(kind)
            return dataset.ref

        add_variable("ecg", "double", STACK)
        add_variable("fs", "double", 500.0)
        add_variable("unit", "char", [*b"mV"], dtype="u2")
        names = [
            add_variable(f"#refs#/{name}", "char", [*name], dtype="u2") for name in (b"I", b"II")
        ]
        add_variable("leads", "cell", names, dtype=h5py.ref_dtype)
    assert_ecg_matches(hg.read(tmp_path / "new.mat#1"))


def test_pickled_objects_are_not_loaded(tmp_path):
    with pytest.raises(hg.HeartglassError, match="pickled"):
        hg.read(save_variables(tmp_path / "a.npy", ecg=np.array({"ecg": MILLIVOLTS})), **OPTIONS)


def test_hdf5_does_not_follow_external_or_cyclic_links(tmp_path):
    other = save_variables(tmp_path / "other.h5", ecg=MILLIVOLTS)
    with h5py.File(tmp_path / "link.h5", "w") as file:
        file["ecg"], file["again"] = h5py.ExternalLink(other, "ecg"), file
    with h5py.File(tmp_path / "raw.h5", "w") as file:
        file.create_dataset("ecg", (2, 100), "i2", external=[(other, 0, 400)])
    for name, message in (("link.h5", "no such array"), ("raw.h5", "other files")):
        with pytest.raises(hg.HeartglassError, match=message):
            hg.read(tmp_path / name, **OPTIONS)


def test_decompression_bomb_is_rejected(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("ecg", (2, 10**8), "f4", chunks=True)
    for name in ("a.npz", "a.xlsx"):
        with zipfile.ZipFile(tmp_path / name, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as file:
            file.writestr("ecg.npy", bytes(51 * 10**6))
    save_variables(tmp_path / "a.mat", ecg=np.zeros(51 * 10**6, "i1"))
    for path in tmp_path.iterdir():
        with pytest.raises(hg.HeartglassError, match="would decompress"):
            hg.read(path, **OPTIONS)


@pytest.mark.parametrize(
    ("old", "new"), [((9, 16000), (99, 16000)), ((2, 1000), (2, 2**30)), ((6, 0), (0x806, 0))]
)
def test_matlab_tags_that_would_crash_scipy_are_rejected(tmp_path, old, new):
    scipy.io.savemat(path := tmp_path / "a.mat", {"ecg": MILLIVOLTS, "fs": 500})
    path.write_bytes(path.read_bytes().replace(struct.pack("2I", *old), struct.pack("2I", *new), 1))
    with pytest.raises(hg.HeartglassError, match="damaged"):
        hg.read(path, **OPTIONS)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (rb"(GCOL.{12}).{16}", rb"\1" + bytes(16)),
        (rb"(unit\0{4}\x19.{31})\x02\0\0\0", b"\\1\xff\xff\xff\xf0"),
        (rb"(unit\0{4}\x19)\x01", rb"\1J"),
    ],
    ids=["hang", "gigabytes", "crash"],
)
def test_corrupt_hdf5_string_heap_is_rejected(tmp_path, old, new):
    path = writers.write_example(tmp_path, "a.h5")
    data, changes = re.subn(old, new, path.read_bytes(), count=1, flags=re.S)
    path.write_bytes(data)
    with pytest.raises(hg.HeartglassError, match=r"damaged|--unit"):
        hg.read(path)
    assert changes == 1


def test_ambiguous_sheets_require_a_sheet_name(tmp_path):
    writers.write_xlsx(tmp_path / "a.xlsx", ["Rest", "Stress"])
    with pytest.raises(hg.HeartglassError, match="2 sheets"):
        hg.read(tmp_path / "a.xlsx")
    assert_ecg_matches(hg.read(tmp_path / "a.xlsx#Stress"))


@pytest.mark.parametrize("leads", [["I"], ["I", "II"]])
def test_empty_rows_of_a_sheet_are_gaps(tmp_path, leads):
    signal = MILLIVOLTS[: len(leads), :100].copy()
    signal[:, 20:30] = np.nan
    pd.DataFrame(signal.T, columns=leads).to_excel(tmp_path / "a.xlsx", index=False, startrow=2)
    ecg = hg.read(tmp_path / "a.xlsx", fs=500, unit="mV")
    np.testing.assert_allclose(ecg.signal, signal, atol=1e-6)
