"""What a Ray cluster has to offer, checked before the first trial: Ray itself would wait for ever, in silence."""

import os
import uuid
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
from ruamel.yaml import YAML

from study.record.folder import StudyFolder
from study.spec.changes import settled_hardware
from study.spec.plan import Plan
from study.spec.resources import DEFAULT_WAIT_MINUTES, Allocation, Node, allocate
from study.spec.study_file import Resources
from trainables.config import TrainSettings
from trainables.errors import InputError
from trainables.models.acceleration import choose_hardware
from trainables.storage.files import write_text
from trainables.storage.location import read_if_present
from trainables.storage.node_check import access_problem
from trainables.training.hardware import CHOSEN_ONCE, Hardware

# Trials at a time on an autoscaling cluster whose largest size is unknown.
DEFAULT_AT_ONCE = 8
SECONDS_TO_ANSWER = 300


def settle_on_cluster(
    plan: Plan, folder: StudyFolder, stored: Hardware | None, tell: Callable[[str], None]
) -> tuple[Allocation, Hardware]:
    request = plan.file.resources
    on_head = ray.remote(_growth).options(num_cpus=0, resources={"node:__internal_head__": 0.001})
    kinds, grows = _answer(on_head.remote(), SECONDS_TO_ANSWER, "--address: the cluster's head does not answer.")
    minutes = DEFAULT_WAIT_MINUTES * grows if request.wait_minutes is None else request.wait_minutes
    nodes = _live_nodes()
    allocation = _allocate(request, list(nodes.values()), [Node(*kind) for kind in kinds], minutes)
    wanted = f"{allocation.cpus:g} CPUs and {allocation.gpus:g} GPUs"
    if not any(allocation.slots_on(node) for node in nodes.values()):
        if not minutes:
            raise InputError(f"resources.wait_minutes: it is 0, and no node that is up has {wanted}.")
        tell(f"No node with {wanted} is up. Waiting up to {minutes:g} minutes for the cluster to start one.")
    seconds = minutes * 60 or SECONDS_TO_ANSWER
    late = (
        f"No node had {wanted} free within {seconds / 60:g} minutes. `ray status` shows why. "
        "Raise resources.wait_minutes, or ask for less."
    )
    as_a_trial = {"num_cpus": allocation.cpus, "num_gpus": allocation.gpus}
    _answer(ray.remote(lambda: None).options(**as_a_trial).remote(), seconds, late)
    # The driver may be on a machine without the GPUs that trials get.
    probe = ray.remote(max_calls=1)(choose_hardware).options(**as_a_trial)
    hardware = probe.remote(_shared_settings(plan), allocation.cpus, allocation.gpus > 0)
    _require_access(plan, folder, [name for name, node in _live_nodes().items() if allocation.slots_on(node)])
    return allocation, settled_hardware(stored, _answer(hardware, seconds + SECONDS_TO_ANSWER, late))


def _allocate(request: Resources, live: list[Node], to_come: list[Node], minutes: float) -> Allocation:
    if not minutes:
        return allocate(request, live)
    if to_come:
        return allocate(request, to_come)
    if request.gpus is None and not any(node.gpus for node in live):
        raise InputError("resources.gpus: this cluster may still start GPU nodes, so say what a trial needs: 1, or 0.")
    one = allocate(request, [Node(request.cpus or 1, request.gpus != 0)] * request.team_size)
    present = sum(one.slots_on(node) for node in live) // one.workers
    slots = request.at_once or max(present, DEFAULT_AT_ONCE)
    return replace(one, slots=slots, spare=max(0, present - slots))


def _growth() -> tuple[list[tuple[float, float]], bool]:
    """The CPUs and GPUs of each node that `ray up` may run, and whether the cluster can grow at all."""
    file = Path("~/ray_bootstrap_config.yaml").expanduser()
    config = (YAML(typ="safe").load(file) if file.exists() else None) or {}
    nodes: list[tuple[float, float]] = []
    most = config.get("max_workers", 0)
    for name, kind in config.get("available_node_types", {}).items():
        count = min(most, kind.get("max_workers", most)) + (name == config["head_node_type"])
        if "CPU" in kind.get("resources", {}):
            nodes += [(kind["resources"]["CPU"], kind["resources"].get("GPU", 0))] * count
    return nodes, most > 0 or "KUBERNETES_SERVICE_HOST" in os.environ


def _live_nodes() -> dict[str, Node]:
    live = (node for node in ray.nodes() if node["Alive"])
    return {node["NodeID"]: Node(node["Resources"].get("CPU", 0), node["Resources"].get("GPU", 0)) for node in live}


def _shared_settings(plan: Plan) -> TrainSettings:
    """In fairtrial's own class, since a node cannot import a plug-in task's before the study's code is stored."""
    return TrainSettings(**plan.base_config.train.model_dump(include=set(CHOSEN_ONCE)))


def _require_access(plan: Plan, folder: StudyFolder, nodes: list[str]) -> None:
    token_file, token = folder.preflight / "driver", uuid.uuid4().hex
    write_text(token_file, token)
    check = ray.remote(access_problem).options
    asked = {
        node: check(num_cpus=0, scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(
            plan.locations, token_file, folder.preflight / node
        )
        for node in nodes
    }
    addresses = {node["NodeID"]: node["NodeManagerAddress"] for node in ray.nodes()}
    try:
        for node, question in asked.items():
            name = f"The node {addresses[node]} ({node[:8]})"
            try:
                problem = _answer(question, SECONDS_TO_ANSWER, f"{name} does not answer.")
            except InputError:
                # Ray lists a lost node as alive for some seconds. No trial will run there.
                if node not in _live_nodes():
                    continue
                raise
            if not problem and read_if_present(folder.preflight / node) != token.encode():
                problem = "writes to a --out of its own, which the driver does not see"
            if problem:
                raise InputError(f"{name} {problem}. All nodes need the data and --out on a shared mount, or in S3.")
    finally:
        for name in ("driver", *nodes):
            (folder.preflight / name).unlink(missing_ok=True)


def _answer(question: Any, seconds: float, late: str) -> Any:
    try:
        return ray.get(question, timeout=seconds)
    except ray.exceptions.GetTimeoutError:
        raise InputError(late) from None
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", error)
        if isinstance(cause, InputError):
            raise cause from None
        raise InputError(
            f"A node failed before the first trial: {str(cause).strip().splitlines()[-1]} "
            "Every node needs fairtrial's dependencies, and for `run --address` fairtrial too."
        ) from None
