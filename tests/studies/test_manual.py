"""The manual's commands and programs, as they are written there."""

import re
import shlex
import shutil
import subprocess
import sys

import numpy as np
import pandas
import pytest
from sklearn.datasets import load_digits

from study.no_telemetry import NO_REPORTING
from tests.conftest import PLAIN_ENVIRONMENT
from tests.helpers import ROOT, fairtrial, save_image
from tests.processes import served

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These need downloads, a cluster or minutes. `make` and the shell's own commands are not run either.
LEFT_OUT_PAGES = {"tutorial.md", "clusters.md", "presets.md", "results.md"}
LEFT_OUT_COMMANDS = {"fairtrial audit resnet18.a1_in1k"}
# What the reader's own training loop would have.
TRAINING_LOOP = """
import torch
model = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48, 2))
images, labels, criterion = torch.randn(2, 3, 4, 4), torch.arange(2), torch.nn.CrossEntropyLoss()
"""


def blocks(language):
    return [
        (page.name, block)
        for page in PAGES
        if page.name not in LEFT_OUT_PAGES
        for block in re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    ]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in PAGES[0].read_text()] == []


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A clone's examples and the files that the manual takes the reader to have, after all its commands."""
    home = tmp_path_factory.mktemp("reader")
    shutil.copytree(ROOT / "examples", home / "examples")
    digits = load_digits()
    pixels = (digits.images * 15).astype(np.uint8)
    for row in range(300):
        save_image(home / "my-images" / str(digits.target[row] % 3) / f"{row}.png", pixels[row])
    save_image(home / "seven.png", pixels[7])
    save_image(home / "more-images/one.png", pixels[1])
    index = pandas.MultiIndex.from_product([["baseline", "mine"], range(5), range(80)], names=["arm", "seed", "item"])
    runs = index.to_frame(index=False)
    runs["label"], runs["race"] = np.where(runs["item"] % 2, "cat", "dog"), np.where(runs["item"] < 40, "a", "b")
    runs["predicted"] = np.random.default_rng(0).choice(["cat", "dog"], len(runs))
    runs.to_csv(home / "runs.csv", index=False)
    runs[:80].drop(columns=["arm", "seed"]).to_csv(home / "run.csv", index=False)

    quickstart = re.search(r"\$\(BIN\)/(fairtrial run .*)", (ROOT / "Makefile").read_text())[1]
    for line in [quickstart, *(line for _, block in blocks("sh") for line in block.splitlines())]:
        program, *arguments = shlex.split(line, comments=True)
        if program != "fairtrial" or line in LEFT_OUT_COMMANDS:
            continue
        if arguments[0] == "ui":
            with served(home / arguments[1]) as (_, link):
                assert "token=" in link
        else:
            fairtrial(*arguments, cwd=home)
    return home


@pytest.mark.slow
def test_the_commands_leave_what_the_manual_says(home):
    predictions = pandas.read_csv(home / "predictions.csv")
    assert predictions["item"].tolist() == ["seven.png", "more-images/one.png"]
    assert predictions["predicted"].tolist() == [7, 1]
    for output in (
        "runs/mine/report.html",
        "table-figure.pdf",
        "audit/audit.html",
        "verdicts/summary.json",
        "audit.png",
    ):
        assert (home / output).exists(), output


@pytest.mark.slow
@pytest.mark.parametrize(("page", "program"), blocks("python"), ids=[page for page, _ in blocks("python")])
def test_the_programs_run(home, page, program):
    [task] = (block for _, block in blocks("python") if "class WithErrors" in block)
    (home / "tasks.py").write_text(task)
    (home / "program.py").write_text(TRAINING_LOOP * (page == "methods.md") + program)
    command = [sys.executable, *["-m", "pytest"] * ("class Test" in program), "program.py"]
    # The MLflow example is the reader's own program, which fairtrial does not keep from calling home.
    environment = PLAIN_ENVIRONMENT | NO_REPORTING
    done = subprocess.run(command, cwd=home, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
