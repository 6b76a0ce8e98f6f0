"""Models on real data, judged on rows that they did not see. Nothing is tuned on those rows."""

import time
from pathlib import Path
from typing import Any, NamedTuple

from solvers_bench.problems import Spec
from solvers_bench.report import duration

_BUNDLED = Path(__file__).parent.parent / "specs" / "data"


class Case(NamedTuple):
    data: str
    model: str
    # Its files are named relative to the data folder.
    spec: Spec
    # A column whose equal values stay on one side of the split, where the data repeat themselves.
    groups: str | None = None


def _held_out(file: str, target: str, share: float = 0.25, **keys: Any) -> Spec:
    data = {"train": file, "holdout": share}
    return {"data": data, "outputs": {"target": target}, "regularizer": "l2", **keys}


def _sms(**expansion: Any) -> Spec:
    features = {"columns": ["text"], "expand": {"type": "text", **expansion}}
    return _held_out("sms_spam.csv.gz", "label", loss="hinge", features=features)


def _splice(**kernel: Any) -> Spec:
    kernel |= {"columns": ["sequence"], "normalize": True}
    return _held_out("splice.csv", "junction", loss="multiclass_hinge", features=[], kernel=kernel)


def _crabs(loss: Spec, **keys: Any) -> Spec:
    features = {"columns": ["FL", "RW", "CL", "CW", "BD"]}
    return _held_out(str(_BUNDLED / "crabs.csv"), "sex", 0.6, loss=loss, features=features, **keys)


_SVM: Spec = {"loss": {"type": "hinge"}, "regularizer": {"type": "l2", "strength": 0.2}}
_MED: Spec = {"loss": {"type": "med", "c": 5}}
_RBF = {"type": "rbf"}

CASES = (
    Case("sms", "SVM, TF-IDF of words", _sms(), "text"),
    Case("sms", "SVM, TF-IDF of 1 to 4 characters", _sms(unit="characters", ngrams=4), "text"),
    Case("splice", "SVM, `spectrum` of 3", _splice(type="spectrum"), "sequence"),
    Case(
        "splice", "SVM, aligned `spectrum` of 3", _splice(type="spectrum", aligned=True), "sequence"
    ),
    Case("crabs", "SVM with C = 5, linear", _crabs(**_SVM)),
    Case("crabs", "`med` with c = 5, linear", _crabs(**_MED)),
    Case("crabs", "SVM with C = 5, `rbf`", _crabs(**_SVM, kernel=_RBF)),
    Case("crabs", "`med` with c = 5, `rbf`", _crabs(**_MED, kernel=_RBF)),
)


def fitted(case: Case, folder: Path | None, seconds: float) -> dict[str, str]:
    """A row of the table."""
    import convexlearn as cl

    row, data = {"data": case.data, "model": case.model}, dict(case.spec["data"])
    for key in {"train", "test"} & data.keys():
        path = (folder or _BUNDLED) / data[key]
        if not path.exists():
            return row | {"status": f"needs {path.name} in --data"}
        data[key] = str(path)
    options = case.spec.get("solve", {}) | {"time_limit": seconds}
    started = time.perf_counter()
    result = cl.solve(case.spec | {"data": data, "solve": options}, groups=case.groups).result
    return row | {
        "status": result.status,
        "time": duration(time.perf_counter() - started),
        "test accuracy": f"{result.metrics['test']['accuracy']:.1%}",
    }
