"""Batches that are prepared ahead, in threads or in processes."""

import os
import random
import threading

import numpy as np
import pytest
import torch

from tests.helpers import DIGITS, small_run, start_run
from trainables import plugins
from trainables.data.prefetch import prefetched
from trainables.errors import InputError
from trainables.testing import GENERATION
from trainables.training.randomness import seed_globals

MINE = """
import random
import numpy as np
import torch

def noisy(image, mask=None):
    changed = image.point(lambda value: (value + int(torch.randint(9, ()))) % 256)
    changed = changed.rotate(10 * random.random() + 10 * np.random.rand())
    return changed if mask is None else (changed, mask)
"""
MOVES = {"resized_crop": 0.3, "enlarge": 0.5, "shift": 1, "flip": True, "erase": 0.5}
SCENES = {"scale": [0.5, 2], "flip": True, "jitter": True, "max_class_share": 0.75}


@pytest.fixture(autouse=True)
def threads_restored():
    before = torch.get_num_threads()
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("task", "augment"),
    [
        ("classification", MOVES),
        ("classification", MOVES | {"rand_augment": 9, "jitter": 0.4, "transform": "mine.py:noisy"}),
        ("multilabel", {"flip": True}),
        ("reid", {"enlarge": 0.5, "erase": 0.5}),
        ("generation", {"flip": True}),
        ("segmentation", SCENES),
        ("segmentation", SCENES | {"transform": "mine.py:noisy"}),
    ],
)
def test_workers_change_neither_the_batches_nor_what_the_training_thread_draws(tmp_path, monkeypatch, task, augment):
    (tmp_path / "mine.py").write_text(MINE)
    plugins.search_in([tmp_path])
    base = {"classification": DIGITS, "generation": GENERATION}.get(task) or small_run(task, tmp_path)
    monkeypatch.setenv("FAIRTRIAL_CACHE", str(tmp_path / "cache"))

    def epoch(threads, cache_gigabytes):
        monkeypatch.setenv("FAIRTRIAL_CACHE_GB", cache_gigabytes)
        run = start_run(tmp_path / "run", base, train={"augment": augment, "steps_per_epoch": 5})
        torch.set_num_threads(threads)
        seed_globals(0)
        return [
            (batch.inputs, batch.targets, torch.rand(1) + random.random() + np.random.rand())
            for batch in run.task.batches(0, None)
        ]

    # Streaming gives workers something to do in every case. One thread with a cache has none.
    *with_workers, without = epoch(1, "0"), epoch(2, "0"), epoch(1, "1")
    torch.testing.assert_close(with_workers, [without] * 2, rtol=0, atol=0)


def test_the_next_batches_are_prepared_on_other_threads_while_the_caller_holds_one():
    last_began = threading.Event()

    def prepare(plan):
        if plan == 2:
            last_began.set()
        return [torch.tensor([plan, threading.get_native_id(), torch.get_num_threads()])]

    torch.set_num_threads(2)
    batches = prefetched(range(3), prepare, lambda _, tensors: tensors[0].tolist(), "cpu", workers=2)
    first = next(batches)
    assert last_began.wait(60)
    plans, threads, threads_of_each = zip(first, *batches, strict=True)
    assert (plans, threads_of_each, torch.get_num_threads()) == ((0, 1, 2), (1, 1, 1), 2)
    assert threading.get_native_id() not in threads


@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(
    ("workers", "reason", "processes"),
    [
        (2, {"seeds_globals": True}, 2),
        (4, {"single_images": 10**6}, 4),
        (2, {"single_images": 10**6}, 0),
        (4, {"single_images": 100}, 0),
    ],
)
def test_processes_are_for_the_global_generators_and_for_much_work(workers, reason, processes):
    pids = prefetched(
        range(4), lambda _: [torch.tensor(os.getpid())], lambda _, pid: int(*pid), "cpu", workers, **reason
    )
    assert len(set(pids) - {os.getpid()}) == processes


@pytest.mark.parametrize("seeds_globals", [False, True])
def test_another_device_gets_bytes_and_finishes_them_on_the_calling_thread(seeds_globals):
    def finish(plan, tensors):
        return plan, tensors[0].device.type, tensors[0].dtype, threading.get_native_id()

    batches = prefetched(range(5), lambda _: [torch.ones(2).byte()], finish, "meta", 2, seeds_globals)
    assert list(batches) == [(plan, "meta", torch.uint8, threading.get_native_id()) for plan in range(5)]


@pytest.mark.parametrize("seeds_globals", [False, True])
def test_a_workers_error_arrives_as_it_is_and_in_its_turn(seeds_globals):
    def prepare(plan):
        if plan:
            raise InputError(f"Image {plan} is broken.")
        return []

    batches = prefetched(range(4), prepare, lambda plan, _: plan, "cpu", 2, seeds_globals)
    assert next(batches) == 0
    with pytest.raises(InputError, match=r"^Image 1 is broken\.$"):
        next(batches)
