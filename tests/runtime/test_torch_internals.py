"""Fails, with the name, when a new version of torch drops a private part that rlcap uses."""

import inspect
import re
from datetime import timedelta
from operator import attrgetter

import pytest
import torch

from rlcap.runtime import torch_internals

USED = re.findall(r"torch\.([\w.]*\b_\w+)", inspect.getsource(torch_internals))


@pytest.mark.parametrize("name", [*USED, "distributed.ProcessGroupGloo._Options"])
def test_torch_still_has_the_private_names_that_rlcap_uses(name):
    try:
        assert callable(attrgetter(name)(torch))
    except AttributeError:
        pytest.fail(f"torch has no {name} any more. Update runtime/torch_internals.py.")


def test_gloos_options_still_take_a_device_and_a_timeout():
    options = torch_internals.gloo_options("127.0.0.1", timedelta(seconds=7))
    assert (len(options._devices), options._timeout.seconds) == (1, 7)


@pytest.mark.skipif(not torch_internals.cpu_has_int8(), reason="needs AVX2")
def test_integer_products_are_close_for_rows_of_any_size():
    torch.manual_seed(0)
    weight, x = torch.randn(24, 64), torch.randn(4, 64)
    weight[0], weight[1], x[0] = 0, 1, 1  # the largest products, which could overflow 16 bits
    sizes = torch.tensor([1, 1e-4, 1e4, 0])[:, None]
    found = torch_internals.Int8Linear(weight, torch.zeros(24))(x * sizes)
    assert ((found - (x * sizes) @ weight.T).abs() <= 0.5 * sizes).all()
