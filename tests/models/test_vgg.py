import timm
import torch

from rlcap.models.vgg import optimize_for_cpu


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
