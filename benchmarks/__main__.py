"""The benchmarks' command line. Run them on an idle machine."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.peers.workload import Workload

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
folder = tempfile.TemporaryDirectory(prefix="fairtrial-benchmark-")
scratch = Path(folder.name)

Cifar = Annotated[Path, typer.Argument(resolve_path=True, help="CIFAR-100-LT as train, validation and test Parquet.")]
Clothing = Annotated[Path, typer.Argument(resolve_path=True, help="The clothing data set's images.csv.")]
Photos = Annotated[Path, typer.Argument(resolve_path=True, help="Any folder of photographs.")]
Fashion = Annotated[Path, typer.Argument(resolve_path=True, help="Fashion-MNIST's four .gz files.")]


@app.command()
def search(cifar: Cifar, trials: int = 12, epochs: int = 2, peers: str = "tutorial,expert,loop") -> None:
    """A ResNet-8 search, from start to exit, beside its peers."""
    from benchmarks.searches import against_peers

    against_peers(scratch, Workload("cifar", str(cifar), trials, epochs), [*filter(None, peers.split(","))])


@app.command()
def tuning(clothing: Clothing, trials: int = 6, epochs: int = 2, peers: str = "expert,loop") -> None:
    """The same for fine-tuning a ResNet-18."""
    from benchmarks.photographs import with_splits
    from benchmarks.searches import against_peers

    workload = Workload("clothing", str(with_splits(clothing, scratch)), trials, epochs)
    against_peers(scratch, workload, [*filter(None, peers.split(","))])


@app.command()
def frozen(clothing: Clothing, batch: int = 128, flip: bool = False) -> None:
    """A study of a frozen ResNet-18, beside one pass of it over the images."""
    from benchmarks.photographs import against_the_floor

    against_the_floor(scratch, clothing, {"batch_size": batch, "augment": {"flip": flip}})


@app.command()
def stages(clothing: Clothing, precision: str = "auto") -> None:
    """A step that trains a ResNet-18's last stage, with and without the stored outputs of the others."""
    from benchmarks.photographs import frozen_stages

    frozen_stages(scratch, clothing, precision)


@app.command()
def judging(photos: Photos) -> None:
    """`predict` and `evaluate` beside the usual scripts, and `compare` on small and large tables."""
    from benchmarks.judging import judging

    judging(scratch, photos)


@app.command()
def quickstart() -> None:
    """The quick start, and how much of it is not training."""
    from benchmarks.scaling import quick_start

    quick_start(scratch)


@app.command()
def overhead(fashion: Fashion) -> None:
    """Orchestration, tracking and checkpoints in a study of 10 s trials, and the time to --help."""
    from benchmarks import scaling

    scaling.overhead(scratch, str(fashion))
    scaling.help_time()


@app.command()
def trials(counts: str = "100,1000") -> None:
    """The cost of a trial in a small study and in a large one."""
    from benchmarks.scaling import many_trials

    many_trials(scratch, [int(count) for count in counts.split(",")])


@app.command()
def data(fashion: Fashion) -> None:
    """Time and memory at ten times the data."""
    from benchmarks.scaling import more_data

    more_data(scratch, str(fashion))


@app.command()
def probe(cifar: Cifar, device: str = "cpu") -> None:
    """What zero input adds to a step."""
    from benchmarks.runs import probe_cost

    probe_cost(scratch, str(cifar), device)


@app.command()
def loop(cifar: Cifar, device: str = "cpu", depth: int = 32, kernels: str = "auto", repeats: int = 3) -> None:
    """An epoch beside the tutorial's loop, for each of a list of kernels. It needs no Ray, Optuna or MLflow."""
    from benchmarks.runs import epochs

    epochs(scratch, str(cifar), depth, device, kernels.split(","), repeats)


@app.command()
def steps(device: str = "cpu", seconds: float = 20, cases: str = "") -> None:
    """Each task's training step beside a plain loop's. It needs no Ray, Optuna or MLflow."""
    from benchmarks.steps import steps

    steps(scratch, device, seconds, cases)


@app.command()
def compiling(device: str = "cpu", seconds: float = 10, cases: str = "resnet8,resnet18") -> None:
    """A compiled step beside an eager one. It needs no Ray, Optuna or MLflow."""
    from benchmarks.steps import compiling

    compiling(scratch, device, seconds, cases)


@app.command()
def feed(photos: Photos, cores: int = 2, cases: str = "photos,ade20k,large") -> None:
    """Batches for a model that costs nothing, beside tuned DataLoaders."""
    from benchmarks.feeding import feeding

    feeding(scratch, photos, cores, cases)


@app.command()
def check(files: int = 200_000, layout: Annotated[str, typer.Option(help="folder or table.")] = "folder") -> None:
    """A first and a second check of many small files, and a new worker's wait for them."""
    from benchmarks.checking import checking

    checking(scratch, files, layout)


@app.command()
def estimate(
    study: Annotated[Path, typer.Argument(resolve_path=True)],
    overrides: Annotated[list[str] | None, typer.Option("--set")] = None,
) -> None:
    """What check --time says of a study, beside what it then takes."""
    from benchmarks.estimating import estimate_and_truth

    estimate_and_truth(scratch, study, overrides or [])


@app.command()
def regret(
    fashion: Fashion,
    out: Annotated[Path, typer.Argument(resolve_path=True, help="Where the recorded curves are kept.")],
    repeats: int = 40,
    tuned_on: Annotated[bool, typer.Option(help="The curves that the search's constants were chosen on.")] = False,
) -> None:
    """What searches lose against the best setting, replayed on recorded curves."""
    from benchmarks.regret.replay import report

    report(out, fashion, repeats, tuned_on)


@app.command()
def accuracy(cifar: Cifar, out: Path) -> None:
    """The CIFAR-100-LT preset's baseline to its end, with and without post-hoc logit adjustment."""
    from benchmarks.runs import published_accuracy

    published_accuracy(out, str(cifar))


@app.command()
def coverage(
    study: Annotated[str, typer.Argument(help="garments, rare_garments, tags, masks, identities, faces or lesions.")],
    data: Annotated[Path, typer.Argument(resolve_path=True, help="Fashion-MNIST's files, FairFace or HAM10000.")],
    out: Annotated[Path, typer.Argument(resolve_path=True, help="Where the trained models' predictions are kept.")],
    draws: int = 1000,
) -> None:
    """How often a verdict's interval misses the truth, and how wide it is. It needs no Ray, Optuna or MLflow."""
    from benchmarks.coverage import studies

    studies.report(*getattr(studies, study)(out / study, data), draws)


@app.command()
def scoring(classes: int = 10_000, images: int = 20_000) -> None:
    """Scoring one run with many classes and two groups, and giving it intervals."""
    from benchmarks.scoring import scoring_time

    scoring_time(classes, images)


with folder:
    app()
