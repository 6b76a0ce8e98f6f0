"""The rows that a clipped fit sets aside."""

from convexlearn.fit.task import Task
from convexlearn.model.record import Record
from convexlearn.report.charts import Chart


def outlier_cells(task: Task, record: Record) -> list[Chart | str]:
    return []
