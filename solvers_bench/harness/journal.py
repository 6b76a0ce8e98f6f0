"""The runs so far, one line of JSON each, so that an interrupted benchmark can go on."""

import json
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from solvers_bench.harness.runs import Run


class Journal:
    """Runs, each filed under a key that stands for all that its time depends on.

    Lines are only ever added: a line with no run strikes out what its key had. With no file,
    nothing outlasts the process.
    """

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._runs: dict[str, list[Run]] = {}
        content = self.content()
        self._lacks_last_newline = bool(content) and not content.endswith(b"\n")
        self._read(content, self._remember)

    def content(self) -> bytes:
        """Return the bytes of the file."""
        return self._path.read_bytes() if self._path and self._path.exists() else b""

    def extend(self, content: bytes) -> None:
        """Add the lines of another journal."""
        self._read(content, self._write)

    @staticmethod
    def _read(content: bytes, take: Callable[[str, Run | None], None]) -> None:
        """Pass on the key and the run of each line. Damaged lines are skipped."""
        for line in content.splitlines():
            with suppress(ValueError, TypeError, KeyError, AttributeError):
                entry = json.loads(line)
                take(entry["key"], entry["run"] and _as_run(entry["run"]))

    def runs(self, keys: Collection[str]) -> list[Run]:
        """Return the runs that are filed under these keys."""
        return [run for key in keys for run in self._runs.get(key, [])]

    def add(self, key: str, run: Run) -> None:
        """File a run under a key."""
        self._write(key, run)

    def strike(self, key: str) -> None:
        """Strike out all the runs under a key."""
        if key in self._runs:
            self._write(key, None)

    def _remember(self, key: str, run: Run | None) -> None:
        """Keep a run in place of any at the same tolerance and round. None clears the key."""
        earlier = self._runs.pop(key, [])
        if run:
            others = (r for r in earlier if (r.tolerance, r.heat) != (run.tolerance, run.heat))
            self._runs[key] = [*others, run]

    def _write(self, key: str, run: Run | None) -> None:
        self._remember(key, run)
        if self._path:
            line = json.dumps({"key": key, "run": run and asdict(run)})
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a", encoding="utf-8") as file:
                if self._lacks_last_newline:
                    file.write("\n")
                file.write(line + "\n")
            self._lacks_last_newline = False


def _as_run(fields: dict[str, Any]) -> Run:
    for name in ("samples", "objectives"):
        fields[name] = tuple(fields[name])
    return Run(**fields)
