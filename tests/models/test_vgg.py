import pytest
import timm
import torch

from rlcap.models.vgg import optimize_for_cpu
from rlcap.models.winograd import WinogradConv


@torch.no_grad()
def test_the_optimized_vgg_gives_the_same_features():
    torch.manual_seed(0)
    network = timm.create_model("vgg11", num_classes=0, mlp_ratio=0.01).eval()
    images = torch.randn(3, 3, 224, 224)

    def features():
        maps = network.forward_features(images)
        return maps, network.forward_head(maps, pre_logits=True)

    expected = features()
    optimize_for_cpu(network)
    assert expected[1].std() > 0.01
    torch.testing.assert_close(features(), expected, atol=1e-4, rtol=1e-4)


@torch.no_grad()
@pytest.mark.parametrize(("height", "width"), [(1, 1), (4, 8), (14, 14), (7, 9)])
def test_winograds_convolution_equals_the_direct_one(height, width):
    torch.manual_seed(0)
    convolution, maps = torch.nn.Conv2d(5, 7, 3, padding=1), torch.randn(3, 5, height, width)
    torch.testing.assert_close(
        WinogradConv(convolution)(maps), convolution(maps), atol=5e-5, rtol=0
    )
