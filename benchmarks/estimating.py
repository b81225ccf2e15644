"""What `fairtrial check --time` says of a study, beside what the study then takes."""

import re
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path

from benchmarks.timing import environment
from study.record.folder import StudyFolder
from study.record.journal import Record

SECONDS_IN = {"s": 1, "minutes": 60, "hours": 3600, "days": 86_400}


def estimate_and_truth(scratch: Path, file: Path, overrides: Sequence[str]) -> None:
    def fairtrial(command: str, *options: str) -> tuple[float, str]:
        arguments = [sys.executable, "-m", "study", command, str(file), *(f"--set={each}" for each in overrides)]
        started = time.monotonic()
        done = subprocess.run([*arguments, *options], env=environment(scratch), capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stdout + done.stderr)
        return time.monotonic() - started, " ".join(done.stdout.split())

    checking, printed = fairtrial("check", "--time")
    said = re.search(r"Estimate: about ([\d.,]+) (\w+) .*", printed)
    assert said
    print(f"After {checking:.0f} s. {said[0]}", flush=True)
    estimate = float(said[1].replace(",", "")) * SECONDS_IN[said[2]]
    truth, _ = fairtrial("run", f"--out={scratch / 'out'}")
    trials = Record.read(StudyFolder(scratch / "out")).trials
    span = max(trial.ended or 0 for trial in trials) - min(trial.started for trial in trials)
    print(f"It took {truth:.0f} s, of which {span:.0f} s from the first trial's dispatch to the last one's end.")
    print(f"The estimate is off by {estimate / truth - 1:+.0%}.")
