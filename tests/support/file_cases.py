"""One table and one matrix in every file format."""

import numpy as np
import pandas as pd
import scipy.sparse as sp
from sklearn.datasets import dump_svmlight_file

RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "size": np.where(np.arange(12) == 3, np.nan, RANDOM.normal(size=12).round(3)),
        "town": ["Köln", "Bonn", None, "Bonn"] * 3,
        "day": pd.date_range("2024-01-05", periods=12, freq="30h"),
        "flag": [True, False, False] * 4,
        "y": RANDOM.normal(size=12).round(3),
    }
)
X = RANDOM.normal(size=(12, 4)).round(3) * (RANDOM.random((12, 4)) < 0.7)
Y = FRAME.y.to_numpy()


def savez(path, **arrays):
    with path.open("wb") as file:
        np.savez(file, **arrays)


def frame_npz(path):
    savez(path, **{c: FRAME[c].to_numpy() for c in FRAME} | {"town": [*FRAME.town.fillna("")]})


def sparse_npz(path):
    sp.save_npz(path.with_suffix(".npz"), sp.csc_array(X))
    savez(path, **np.load(path.with_suffix(".npz")), y=Y)


def excel(path, **options):
    with path.open("wb") as file:
        FRAME.to_excel(file, engine="openpyxl", **options)


TABLES = {
    "csv": lambda path: FRAME.to_csv(path, index=False),
    "xlsx": lambda path: excel(path, index=False),
    "xlsx with an index, set in": lambda path: excel(path, startrow=3, startcol=2),
    "parquet": lambda path: FRAME.set_axis(list("abcdefghijkl")).to_parquet(path),
    "jsonl": lambda path: FRAME.to_json(path, orient="records", lines=True, date_format="iso"),
    "json": lambda path: FRAME.to_json(path, orient="records", indent=2, date_format="iso"),
    "npz": frame_npz,
}
MATRICES = {
    "csv": lambda path: pd.DataFrame(X, columns=[*"abcd"]).assign(y=Y).to_csv(path, index=False),
    "libsvm": lambda path: dump_svmlight_file(X, Y, str(path), zero_based=False, comment="é"),
    "libsvm from 0": lambda path: dump_svmlight_file(X, Y, str(path), query_id=np.arange(12) // 3),
    "npz": lambda path: savez(path, X=X, y=Y),
    "sparse npz": sparse_npz,
}
