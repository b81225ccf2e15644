"""Studies from Python, in a script or a notebook."""

import io
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas

from study.commands.compare import compare_tables, write_comparison
from study.commands.study_data import StudyData
from study.findings.outside_runs import Comparing
from study.findings.tables import verdict_rows
from study.outputs.export import export_study
from study.outputs.trials_table import trials_table
from study.record.folder import StudyFolder
from study.record.journal import Record
from study.record.summary import Findings, Summary
from study.record.summary import Results as Judged
from study.spec.paths import PATH_SETTINGS, resolve_paths
from trainables.data.predicted.cells import Source
from trainables.data.predicted.reader import TableOptions
from trainables.errors import InputError
from trainables.storage.files import write_json
from trainables.storage.location import locate, read_if_present

__all__ = ["Comparison", "InputError", "Results", "compare", "load", "run"]


@dataclass(frozen=True)
class Results:
    folder: StudyFolder
    record: Record

    @property
    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds."""
        return self._summary.model_dump(mode="json")

    @property
    def _summary(self) -> Summary:
        if not (summary := self.record.notes.summary):
            raise InputError(f"The study in {self.folder.path} has not finished. Running it again resumes it.")
        return summary

    @property
    def verdicts(self) -> pandas.DataFrame:
        """A row for the baseline, and one for each comparison."""
        if not self._summary.round:
            raise InputError("This study has no confirm round, and so no verdicts.")
        return _verdicts(self._summary)

    @property
    def predictions(self) -> pandas.DataFrame:
        """Those of the confirm round's complete runs, with the columns `arm` and `seed`, as `compare` takes them."""
        runs = (trial for arm in self._summary.arms for trial in self.record.confirmed(self._summary.round or 0, arm))
        stored = [(trial, read_if_present(self.folder.run(trial.key).predictions)) for trial in runs if trial.complete]
        if not stored or not all(content for _, content in stored):
            raise InputError("This study has no confirm round that kept its predictions.")
        frames = [
            pandas.read_parquet(io.BytesIO(content or b"")).assign(arm=trial.arm, seed=trial.config.seed)
            for trial, content in stored
        ]
        return pandas.concat(frames, ignore_index=True)

    @property
    def trials(self) -> pandas.DataFrame:
        """A row for each trial so far, with the columns of an export's `trials.parquet`."""
        return trials_table(self.record.trials).to_pandas()

    def export(self, to: str | Path, arm: str | None = None) -> str:
        """As `fairtrial export` does. Returns the arm, with what may be claimed for it."""
        return export_study(self.folder, Path(to).expanduser(), arm)

    def __repr__(self) -> str:
        finished = self.record.notes.summary
        state = f"winner {finished.winner} ({finished.winner_label})" if finished else "not finished"
        return f"<The study in {self.folder.path}: {len(self.record.trials)} trials, {state}>"


@dataclass(frozen=True)
class Comparison:
    _results: Judged

    @property
    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds."""
        return self._results.model_dump(mode="json")

    @property
    def verdicts(self) -> pandas.DataFrame:
        """A row for the baseline, and one for each comparison."""
        return _verdicts(self._results)

    def __repr__(self) -> str:
        return f"<Comparison: {', '.join(f'{each.arm} {each.verdict}' for each in self._results.comparisons)}>"


def compare(
    table: Source | Sequence[Source],
    metric: str | None = None,
    *,
    paired: bool = False,
    margin: float | None = None,
    pairs: Sequence[Sequence[str]] = (),
    unit: str | None = None,
    group: str | Sequence[str] = (),
    positive: str | int | None = None,
    specificity: float | None = None,
    task: str | None = None,
    data: str | Path | None = None,
    subset: bool = False,
    name: str | None = None,
    out: str | Path | None = None,
) -> Comparison:
    """As `fairtrial compare` does, for a data frame, an Arrow table or a file, or a list of them.

    Its report and tables are written only to a folder `out`.
    """
    results, _ = compare_tables(
        table if isinstance(table, list | tuple) else [table],
        StudyData(Path(data)) if data else None,
        TableOptions(task, unit, [group] if isinstance(group, str) else group, subset, positive, specificity),
        Comparing(metric, margin, paired, pairs),
        name,
    )
    if out:
        write_comparison(results, Path(out).expanduser())
    return Comparison(results)


def _verdicts(findings: Findings) -> pandas.DataFrame:
    return pandas.DataFrame(row.values() for row in verdict_rows(findings))


def load(out: str | Path) -> Results:
    """The study in a folder or in S3, as it is now."""
    folder = StudyFolder.existing(locate(out))
    return Results(folder, Record.read(folder))


def run(
    study: str | Path | Mapping[str, Any],
    out: str | Path,
    overrides: Mapping[str, Any] | None = None,
    *,
    address: str | None = None,
    record: str | None = None,
    mlflow: str | None = None,
) -> Results:
    """Run, resume or extend a study: a file, a preset's name, or what a file would hold.

    Paths in a mapping and in `overrides`, such as `{"train.epochs": 5}`, are relative to the working folder.
    The study gets a process of its own, since it sets up Ray, signals and the environment for itself.
    """
    options = {"out": out, "address": address, "record": record, "mlflow": mlflow}
    arguments = [f"--{option}={value}" for option, value in options.items() if value is not None]
    arguments += (f"--set={key}={_as_written(key, value)}" for key, value in (overrides or {}).items())
    with tempfile.TemporaryDirectory() as scratch:
        if isinstance(study, Mapping):
            content, study = json.loads(_as_written("", dict(study))), Path(scratch, "study.yaml")
            resolve_paths(content, Path.cwd())
            write_json(study, content)
        _command(["run", *arguments, "--", str(study)])
    return load(out)


def _as_written(key: str, value: Any) -> str:
    def plain(other: Any) -> Any:
        return other.tolist() if hasattr(other, "tolist") else os.fspath(other)

    if tuple(key.split(".")) in PATH_SETTINGS and isinstance(value, str | Path):
        return str(value)
    return json.dumps(value, default=plain, ensure_ascii=False)


def _command(arguments: list[str]) -> None:
    """Its output goes through `print`, which a notebook shows in the cell."""
    command = [sys.executable, "-P", "-m", "study", *arguments]
    lines = []
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as process:
        assert process.stdout is not None
        try:
            for line in process.stdout:
                print(line.rstrip(), flush=True)
                lines.append(line)
        except KeyboardInterrupt:
            process.send_signal(signal.SIGTERM)
            process.communicate()
            raise
    if process.returncode:
        output = "".join(lines[-40:])
        _, said_why, reason = f"\n{output}".rpartition("\nError: ")
        # The statuses of a refusal and of a wrong option.
        if said_why and process.returncode in (1, 2):
            raise InputError(reason.strip())
        raise RuntimeError(f"The study's process ended with status {process.returncode}. Its last lines:\n{output}")
