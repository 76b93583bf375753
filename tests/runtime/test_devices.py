import pytest
import torch

from rlcap.runtime.devices import default_device, say_cpu_is_used

OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 11040)"
NO_KERNEL = "CUDA error: no kernel image is available for execution on the device"


@pytest.mark.parametrize(
    ("built", "error", "reason"),
    [
        (True, f"{OLD_DRIVER}. Please update your GPU driver.", OLD_DRIVER),
        (True, f"{NO_KERNEL}\nCUDA kernel errors might be reported later.", NO_KERNEL),
        (False, "", "has no CUDA"),
    ],
)
def test_a_gpu_that_torch_cannot_use_gives_the_cpu_and_one_line(
    monkeypatch, capsys, built, error, reason
):
    def fail(*arguments, **options):
        raise RuntimeError(error)

    say_cpu_is_used.cache_clear()
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: built)
    monkeypatch.setattr(torch, "ones", fail)
    assert default_device() == default_device() == torch.device("cpu")
    [line] = capsys.readouterr().err.splitlines()
    assert line.startswith("Using the CPU: torch")
    assert reason in line
