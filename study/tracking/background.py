"""Keeping the MLflow mirror up to date in the background, so that MLflow can neither slow a study nor end it."""

import os
import threading
from typing import Self

from study.findings.summarise import Summary
from study.log import noting_failure
from study.record.folder import StudyFolder, Workspace
from study.record.record import Record
from study.record.servers import Backends
from study.tracking.arm_runs import publish_findings
from study.tracking.trial_runs import Mirror

SECONDS_BETWEEN_SYNCS = 5
# When the study is interrupted. The next run adds what is missing.
SECONDS_TO_WIND_UP = 1


class Mirroring:
    def __init__(
        self,
        record: Record,
        folder: StudyFolder,
        workspace: Workspace,
        backends: Backends,
        name: str,
        problems: list[str],
    ) -> None:
        self.record, self.folder, self.workspace, self.backends, self.name = record, folder, workspace, backends, name
        self.problems = problems
        self.mirror: Mirror | None = None
        self.stop = threading.Event()
        self.thread = threading.Thread(target=self._keep_up, name="mlflow-mirror", daemon=True)

    def __enter__(self) -> Self:
        # MLflow's own retries take minutes, and one that repeats a call which got through makes a second run.
        os.environ["MLFLOW_HTTP_REQUEST_MAX_RETRIES"] = "0"
        os.environ.setdefault("MLFLOW_HTTP_REQUEST_TIMEOUT", "20")
        self.thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop.set()
        self.thread.join(SECONDS_TO_WIND_UP)

    def complete(self, summary: Summary) -> None:
        """Send what is left, and the findings."""
        self.stop.set()
        self.thread.join()
        if self._sync(self.problems) and self.mirror:
            with noting_failure("MLflow lacks the verdicts", self.problems):
                publish_findings(self.mirror, summary)

    def _keep_up(self) -> None:
        self._sync([])
        while not self.stop.wait(SECONDS_BETWEEN_SYNCS):
            self._sync([])

    def _sync(self, problems: list[str]) -> bool:
        # A write that failed may have gone through, so after a fault the store is read afresh.
        mirror, self.mirror = self.mirror, None
        with noting_failure("MLflow is incomplete", problems):
            mirror = mirror or Mirror(self.record, self.folder, self.workspace, self.backends, self.name)
            mirror.sync()
            problems += mirror.problems[:1]
            self.mirror = mirror
        return self.mirror is not None
