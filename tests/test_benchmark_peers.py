"""The loops that the benchmarks compare with must themselves learn."""

import io

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from torch import nn

from benchmarks.peers import expert, tutorial
from benchmarks.peers.workload import BATCH, Workload


@pytest.mark.parametrize("peer", [tutorial, expert])
def test_a_peer_tells_black_from_white(tmp_path, peer):
    labels, images = np.arange(BATCH) % 2, []
    for label in labels:
        Image.new("RGB", (32, 32), ("black", "white")[label]).save(content := io.BytesIO(), "PNG")
        images.append({"bytes": content.getvalue()})
    for split in ("train", "validation"):
        pq.write_table(pa.table({"image": images, "label": labels}), tmp_path / f"{split}.parquet")
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(3 * 32 * 32, 2))
    assert [*peer.accuracies(Workload("cifar", str(tmp_path), 1, 2), model, 0.01)] == [1, 1]
