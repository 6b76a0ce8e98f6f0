"""The examples that end each `--help`."""

_EXAMPLES = {
    "convexlearn": [
        "init penguins.csv --target species --out spec.yaml",
        "solve spec.yaml --out model.zip --report report.html",
        "predict model.zip new.csv --out predictions.csv",
    ],
    "init": [
        "init penguins.csv --target species",
        "init penguins.csv --target body_mass_g --out mass.yaml",
        "init penguins.csv --clusters 3",
        "init sales.csv --target revenue --set data.decimal=,",
    ],
    "solve": [
        "solve spec.yaml --out model.zip --report report.html",
        "solve spec.yaml --out model.zip --resume",
        "solve spec.yaml --set regularizer.strength=0.1 --json",
        "solve spec.yaml --set 'regularizer={type: l1, strength: 2}' --solver clarabel",
    ],
    "path": [
        "path spec.yaml --count 20 --out coefficients.csv",
        "path spec.yaml --strengths 10,1,0.1 --json",
    ],
    "predict": ["predict model.zip new.csv", "predict model.zip new.csv --out predictions.csv"],
    "table": ["table model.zip --out terms.csv", "table model.zip --curve body_mass_g"],
    "evaluate": ["evaluate model.zip new.csv", "evaluate model.zip new.csv --json"],
    "explain": ["explain spec.yaml", "explain spec.yaml --solver scs --json"],
    "export": ["export spec.yaml --set regularizer.strength=1 --out program.cbf"],
    "verify": ["verify model.zip spec.yaml"],
    "schema": ["schema > convexlearn.schema.json"],
    "bench": [
        "bench quick",
        "bench full --only lasso --contestants auto,specialists",
        "bench lasso.yaml svm.yaml --time-limit 10",
    ],
}


def examples(command: str) -> str:
    """Return the examples of one command, as the end of its help."""
    # A line of \b keeps the lines below it from being wrapped.
    return "\n".join(["\b", "Examples:", *(f"  convexlearn {line}" for line in _EXAMPLES[command])])
