"""Public data sets for which R's results are known. Some are too large to keep with the specs."""

import pandas as pd
import pytest

from tests.conftest import ROOT, SPECS


def path_of(name):
    for folder in (SPECS / "data", ROOT.parent / "shared" / "data"):
        if (folder / name).exists():
            return folder / name
    pytest.skip(f"there is no {name}")


def frame_of(name):
    return pd.read_csv(path_of(name))
