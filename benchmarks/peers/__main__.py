"""One peer's whole search: python -m benchmarks.peers PEER WORKLOAD PATH TRIALS EPOCHS SLOTS."""

import multiprocessing
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.peers.workload import Workload


def with_tune(peer: str, workload: Workload, slots: int) -> float:
    import ray
    from ray import tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback
    from ray.tune.search.optuna import OptunaSearch

    def trial(config: dict[str, Any]) -> None:
        for accuracy in import_module(f"benchmarks.peers.{peer}").accuracies(
            workload, workload.network(), config["alpha"]
        ):
            tune.report({"accuracy": accuracy})

    ray.init("local", num_cpus=slots, include_dashboard=False)
    search = tune.TuneConfig(
        metric="accuracy",
        mode="max",
        search_alg=OptunaSearch(seed=0),
        num_samples=workload.trials,
        max_concurrent_trials=slots,
        reuse_actors=peer == "expert",
    )
    tracking = MLflowLoggerCallback(f"sqlite:///{Path('mlflow.db').absolute()}", experiment_name=peer)
    run = tune.RunConfig(storage_path=str(Path.cwd()), callbacks=[tracking], verbose=0)
    results = tune.Tuner(
        trial, param_space={"alpha": tune.loguniform(1e-3, 1)}, tune_config=search, run_config=run
    ).fit()
    if results.num_errors or len(results) != workload.trials:
        sys.exit(f"{results.num_errors} of {len(results)} trials failed.")
    return max(result.metrics["accuracy"] for result in results if result.metrics)


def one_loop(workload: Workload, alpha: float) -> float:
    from benchmarks.peers.expert import accuracies

    torch.set_num_threads(1)
    return [*accuracies(workload, workload.network(), alpha)][-1]


def loop_alone(workload: Workload, slots: int) -> float:
    with multiprocessing.get_context("fork").Pool(slots) as pool:
        return max(pool.starmap(one_loop, [(workload, alpha) for alpha in np.geomspace(1e-3, 1, workload.trials)], 1))


if __name__ == "__main__":
    peer, name, path, trials, epochs, slots = sys.argv[1:]
    workload = Workload(name, path, int(trials), int(epochs))
    print(loop_alone(workload, int(slots)) if peer == "loop" else with_tune(peer, workload, int(slots)))
