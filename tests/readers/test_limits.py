import io
import struct
import zipfile
import zlib

import h5py
import numpy as np
import pytest

from conjax.readers.files import read_recording
from conjax.readers.limits import MAX_TEXT_BYTES
from tests.readers.helpers import (
    save_arrays,
)


def test_file_that_decompresses_beyond_the_limit_is_rejected(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "|i1", "fortran_order": False, "shape": (10**9, 1)}
    )
    with zipfile.ZipFile(tmp_path / "big.npz", "w") as zip_file:
        zip_file.writestr("x.npy", header.getvalue())
    with h5py.File(tmp_path / "big.h5", "w") as file:
        file.create_dataset("x", shape=(10**10, 3), dtype="f4", compression="gzip")
    element = zlib.compress(struct.pack("=II", 14, 3 * 2**30))
    file_header = save_arrays(".mat", x=1.0).read_bytes()[:128]
    (tmp_path / "big.mat").write_bytes(file_header + struct.pack("=II", 15, len(element)) + element)
    for name in ("big.npz", "big.h5", "big.mat"):
        with pytest.raises(ValueError, match=f"{name}: too large"):
            read_recording(tmp_path / name)


def test_oversized_text_file_is_rejected(tmp_path):
    with (tmp_path / "big.csv").open("wb") as file:
        file.truncate(MAX_TEXT_BYTES + 1)
    with pytest.raises(ValueError, match=r"big\.csv: too large"):
        read_recording(tmp_path / "big.csv")
