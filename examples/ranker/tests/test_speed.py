import pytest
import torch
from ranker.model import attend
from ranker.trainer import Trainer

import stepbench
from stepbench import Model


@stepbench.benchmark(mode="eval")
@pytest.mark.parametrize("head_dim", [64, 80])
def test_attention(case, head_dim):
    queries = torch.randn(case.batch_size, 8, 256, head_dim)
    return Model(attend, (queries, queries, queries))


@stepbench.benchmark(mode="train", batch_size=8)
def test_training(case, net):
    batch = torch.randn(case.batch_size, 64, 128), torch.rand(case.batch_size)
    return Model(net, batch, step=Trainer(net.to(case.device)).step)
