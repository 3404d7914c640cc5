"""MATLAB files of any version, as MATLAB, SciPy and h5py write them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from transzero_jax.errors import InputError, cause


def read_mat(path: Path, keys: Sequence[str]) -> dict[str, np.ndarray]:
    """Those of `keys` that the file has: numbers in MATLAB's shape, and text as a flat array of strings."""
    import scipy.io

    try:
        with path.open("rb") as file:
            start = file.read(520)
            if b"\x89HDF" in (start[:4], start[512:516]):
                return _read_hdf5(path, keys)
            file.seek(0)
            content = scipy.io.loadmat(file, variable_names=keys)
        if "None" in content:
            raise TypeError("it holds a MATLAB string or table")
        return {key: _plain(content[key]) for key in keys if key in content}
    except MemoryError:
        raise
    except Exception as error:  # SciPy and h5py report a damaged file by many kinds of error
        if isinstance(error, OSError) and error.errno:
            raise InputError(f"{path} cannot be read ({error.strerror}). Check the path and permissions.") from error
        raise InputError(
            f"{path} cannot be read as a MATLAB file ({cause(error)}). Copy it again if it was cut short; "
            "or save it with plain matrices, and text as cellstr(...)."
        ) from error


def _plain(value: Any) -> np.ndarray:
    if hasattr(value, "toarray"):
        return value.toarray()
    if value.dtype.kind in "biuf":
        return value
    if value.dtype == object:  # a cell array
        cells = [_plain(np.asarray(cell)).ravel() for cell in value.ravel()]
        return np.concatenate([cell if cell.size else [""] for cell in cells]) if cells else np.zeros(0)
    return np.char.strip(np.char.decode(value) if value.dtype.kind == "S" else value, " \0").ravel()


def _read_hdf5(path: Path, keys: Sequence[str]) -> dict[str, np.ndarray]:
    """Version 7.3, which has its axes in the other order, text as UTF-16, and cells as references."""
    import h5py

    def read(node: Any) -> np.ndarray:
        kind = np.bytes_(node.attrs.get("MATLAB_class", b""))
        if "MATLAB_object_decode" in node.attrs:
            raise TypeError("it holds a MATLAB string or table")
        if node.attrs.get("MATLAB_empty"):
            return np.zeros(0)
        if h5py.check_ref_dtype(node.dtype):
            cells = [read(node.file[reference]).ravel() for reference in node[()].ravel()]
            return np.concatenate([cell if cell.size else [""] for cell in cells])
        if kind == b"char":
            return _plain(
                np.array([row.astype("<u2").tobytes().decode("utf-16-le") for row in np.atleast_2d(node[()].T)])
            )
        return _plain(np.asarray(node[()]).T)

    with h5py.File(path) as file:
        return {key: read(file[key]) for key in keys if key in file}
