import torch


def test_there_is_a_score_for_each_sequence(net, device):
    assert net.to(device)(torch.randn(3, 5, 128, device=device)).shape == (3,)
