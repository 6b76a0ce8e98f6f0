"""How sure the model is."""

from convexlearn.fit.task import Task
from convexlearn.model.record import Record
from convexlearn.report.charts import Chart


def uncertainty_cells(task: Task, record: Record) -> list[Chart | str]:
    return []
