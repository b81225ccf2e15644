"""The Ray Tune trainable."""

import time
from typing import Any

import ray
from ray import tune
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from trainables.run.reports import Report, of_team, stalled
from trainables.run.supervisor import Supervisor
from trainables.training.seat import Seat

# A report is a round trip to the driver, so very short epochs share one.
SECONDS_BETWEEN_REPORTS = 1.0
IDLE_SECONDS = 0.1


class Follower(Supervisor):
    def follow(self, leader: Seat, rank: int) -> None:
        self.spawn(leader.of_follower(rank, ray.util.get_node_ip_address()))


class TrialTrainable(tune.Trainable):
    """Runs the pickled `config["work"]` on a worker in each of its bundles.

    The job's folder holds its checkpoint and result; Tune stores neither.
    """

    def setup(self, config: dict[str, Any]) -> None:
        group = ray.util.get_current_placement_group()
        assert group is not None
        self.leader = Supervisor()
        self.followers: list[Any] = [
            ray.remote(Follower)
            .options(
                num_cpus=bundle["CPU"],
                num_gpus=bundle.get("GPU", 0),
                scheduling_strategy=PlacementGroupSchedulingStrategy(group, rank),
            )
            .remote()
            for rank, bundle in enumerate(group.bundle_specs[1:], 1)
        ]
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        if not all(self._on_all("is_alive")):
            size = 1 + len(self.followers)
            seat = Seat.of_leader(size, ray.util.get_node_ip_address()) if self.followers else None
            self.leader.spawn(seat)
            ray.get([follower.follow.remote(seat, rank) for rank, follower in enumerate(self.followers, 1)])
        self._on_all("start", new_config["work"])
        self.report, self.stall_minutes = Report("running"), new_config["stall_minutes"]
        return True

    def step(self) -> dict[str, Any]:
        if self.report.state == "running":
            self.report = self._watch()
            if not self.report.sound:
                self._on_all("close")
        else:
            # The driver has no next job yet. Waiting here keeps the actor, which takes seconds to replace.
            time.sleep(IDLE_SECONDS)
        return {"report": self.report}

    def cleanup(self) -> None:
        self.leader.close()
        for follower in self.followers:
            ray.kill(follower)

    def _watch(self) -> Report:
        report = of_team(self._on_all("watch", SECONDS_BETWEEN_REPORTS))
        if report.state == "cut off":
            # The cause may show a moment later.
            return of_team(self._on_all("watch", SECONDS_BETWEEN_REPORTS))
        if report.quiet_seconds > 60 * self.stall_minutes:
            return Report("died", death=stalled(self.stall_minutes, "\n".join(self._on_all("last_words"))))
        return report

    def _on_all(self, method: str, *arguments: Any) -> list[Any]:
        asked = [getattr(follower, method).remote(*arguments) for follower in self.followers]
        return [getattr(self.leader, method)(*arguments), *(ray.get(asked) if asked else ())]
