"""Whether a GPU has a watchdog, which decides whether launches are split."""

from types import SimpleNamespace

import pytest
import torch

from workbench.cuda import device

GPU = torch.device("cuda", 1)
has_watchdog = device.has_watchdog.__wrapped__


@pytest.mark.parametrize(("limited", "status", "expected"), [(0, 0, False), (1, 0, True), (0, 3, True)])
def test_nvidia_s_driver_is_asked_about_the_tensors_device(monkeypatch, limited, status, expected):
    def get_device(handle, index):
        handle._obj.value = 100 + index
        return 0

    def get_attribute(answer, attribute, handle):
        assert (attribute, handle.value) == (17, 101)
        answer._obj.value = limited
        return status

    driver = SimpleNamespace(cuDeviceGet=get_device, cuDeviceGetAttribute=get_attribute)
    monkeypatch.setattr(torch.version, "hip", None)
    monkeypatch.setattr(device.ctypes, "CDLL", lambda name: driver)
    assert has_watchdog(GPU) is expected


def test_without_a_driver_to_ask_a_watchdog_is_assumed(monkeypatch):
    def absent(name):
        raise OSError(name)

    monkeypatch.setattr(torch.version, "hip", None)
    monkeypatch.setattr(device.ctypes, "CDLL", absent)
    assert has_watchdog(GPU)


@pytest.mark.parametrize(
    ("name", "expected"), [("gfx942:sramecc+", False), ("gfx90c", True), ("gfx1100", True)]
)
def test_amd_s_cards_have_one_if_they_can_drive_a_display(monkeypatch, name, expected):
    monkeypatch.setattr(torch.version, "hip", "7.0")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: SimpleNamespace(gcnArchName=name))
    assert has_watchdog(GPU) is expected
