"""A team on this machine, without Ray. The calling process leads it."""

import os
import pickle
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from trainables import plugins
from trainables.errors import InputError
from trainables.run import faults
from trainables.run.loop import Run
from trainables.run.reports import of_team
from trainables.run.resolved import ResolvedConfig
from trainables.run.supervisor import Supervisor
from trainables.storage.run_folder import RunFolder
from trainables.tasks import load_data, parse_config
from trainables.training import team
from trainables.training.hardware import Hardware
from trainables.training.seat import Seat

LOOPBACK = "127.0.0.1"
SECONDS_TO_EXPLAIN = 5


@contextmanager
def followed(workers: int, config: ResolvedConfig, hardware: Hardware, out: Path, fits: Path) -> Iterator[None]:
    """In the block, the caller must train this run to its end, and finish it with test scores."""
    if workers == 1:
        yield
        return
    seat, followers = Seat.of_leader(workers, LOOPBACK), [Supervisor() for _ in range(1, workers)]
    work = pickle.dumps(partial(_follow, config, hardware, out, fits, plugins.folders()))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(workers)))).split(",")
    with ExitStack() as cleanup:
        cleanup.callback(team.leave)
        for rank, follower in enumerate(followers, 1):
            cleanup.callback(follower.close)
            gpu = {"CUDA_VISIBLE_DEVICES": visible[rank]} if hardware.device == "cuda" else {}
            follower.spawn(seat.of_follower(rank, LOOPBACK), gpu)
            follower.start(work)
        try:
            team.join(seat, hardware.device)
            yield
        except team.TeamLostError as error:
            report = of_team([follower.watch(SECONDS_TO_EXPLAIN) for follower in followers])
            cause = report.message or str(error)
            raise InputError(f"A worker has stopped: {cause.rstrip('.')}. The same command resumes the run.") from None


def _follow(config: ResolvedConfig, hardware: Hardware, out: Path, fits: Path, code: list[Path], seat: Seat) -> None:
    team.join(seat, hardware.device)
    faults.require_sound(hardware.device)
    plugins.search_in(code)
    parsed = parse_config(config.model_dump())
    run = Run(parsed, load_data(parsed, for_user=False), hardware, RunFolder(out), fits)
    while not run.trained:
        run.train_epoch()
    run.finish(score_test=True)
