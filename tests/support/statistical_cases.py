"""The Cox and ordinal models that R's figures are for."""

import pandas as pd

SURVIVAL = {"type": "survival", "target": "dtime", "event": "death"}
ROTTERDAM = {
    "features": [
        {"columns": ["age", "nodes", "grade", "hormon"]},
        {"columns": ["size"], "levels": ["<=20", "20-50", ">50"]},
    ],
    "outputs": SURVIVAL,
    "loss": "cox",
}
HOUSING = {
    "data": {"weight": "Freq"},
    "features": [
        {"columns": ["Infl"], "levels": ["Low", "Medium", "High"]},
        {"columns": ["Type"], "reference": "Tower"},
        {"columns": ["Cont"], "levels": ["Low", "High"]},
    ],
    "outputs": {"target": "Sat", "levels": ["Low", "Medium", "High"]},
    "loss": "ordinal",
}


def errors_of(model):
    """Return the table's standard errors, without the gaps of its reference levels."""
    return pd.DataFrame(model.table())["std_error"].dropna().to_numpy()
