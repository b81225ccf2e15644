"""`fairtrial check` of many small files, and what a new worker waits for its data."""

import csv
import io
import json
import resource
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.timing import environment, timed
from study.spec.yaml_io import dump_yaml
from trainables.data.files.versions import SETTLING_NANOSECONDS

FOLDERS = 100
WORKER = """
import json, sys, time
from trainables.tasks import load_data, parse_config

config, started = parse_config({"task": "classification", "data": json.loads(sys.argv[1])}), time.monotonic()
(data := load_data(config, for_user=False)).fingerprint()
loaded = time.monotonic()
data.intake.require_unchanged()
print(f"{loaded - started:.3f} s to get its data, and {time.monotonic() - loaded:.3f} s to check it after a trial")
"""


def checking(scratch: Path, files: int, data_format: str) -> None:
    _write_images(scratch, files)
    data = {"format": data_format, "path": str(scratch / ("images" if data_format == "folder" else "labels.csv"))}
    (studies := scratch / "studies").mkdir()
    _check(studies, {"format": "digits"})
    print(f"Digits, which is nearly all imports: {_check(studies, {'format': 'digits'})}")
    for turn in ("first", "second"):
        print(f"A {turn} check of {files:,} files: {_check(studies, data)}", flush=True)
    print(f"A new worker: {_worker(studies, data)}")
    Image.new("RGB", (8, 8)).save(scratch / "images/0/0.png")
    print(f"After one file has changed: {_check(studies, data)}")


def _write_images(root: Path, count: int) -> None:
    random, names = np.random.default_rng(0), [f"{number % FOLDERS}/{number}.png" for number in range(count)]
    for folder in range(FOLDERS):
        (root / "images" / str(folder)).mkdir(parents=True)
    for name in names:
        Image.fromarray(random.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(content := io.BytesIO(), "PNG")
        (root / "images" / name).write_bytes(content.getvalue())
    with (root / "labels.csv").open("w", newline="") as table:
        csv.writer(table).writerows([("path", "label"), *zip(names, random.zipf(1.5, count) % 50, strict=True)])
    time.sleep(SETTLING_NANOSECONDS / 1e9)


def _check(folder: Path, data: dict[str, Any]) -> str:
    (folder / "study.yaml").write_text(dump_yaml({"task": "classification", "data": data}))
    started, used = time.monotonic(), _cpu_seconds()
    _output(["-m", "study", "check", "study.yaml"], folder)
    return f"{time.monotonic() - started:.1f} s, {_cpu_seconds() - used:.1f} s of CPU"


def _worker(folder: Path, data: dict[str, Any]) -> str:
    return _output(["-c", WORKER, json.dumps(data)], folder).strip()


def _output(arguments: list[str], folder: Path) -> str:
    return timed([sys.executable, *arguments], folder, environment(folder))[1]


def _cpu_seconds() -> float:
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
