"""Telemetry against fake vendor libraries, on a clock that the tests move."""

import importlib.util
import sys
import threading
import time
from dataclasses import asdict, astuple
from types import SimpleNamespace

import pytest
import torch

from harness import ROOT
from stepbench.worker import device as devices
from stepbench.worker.sensors import telemetry

pytestmark = pytest.mark.slow

FAKE_SMI = ROOT / "tests" / "fake-smi"


class Clock:
    """Stands in for the clock and for the poller's wait: each wait moves time on, until the span is over."""

    def __init__(self):
        self.now, self.end, self.over = 1000.0, 0.0, threading.Event()

    def perf_counter(self):
        return self.now

    def wait(self, seconds):
        if self.now + seconds > self.end:
            self.over.set()
            return True
        self.now += seconds
        return False

    def is_set(self):
        return False

    def set(self):
        pass


@pytest.fixture
def rig(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(telemetry, "time", clock)
    monkeypatch.setattr(telemetry, "NVIDIA_VERSION_FILES", ())
    monkeypatch.setattr(telemetry, "AMD_VERSION_FILES", ())
    monkeypatch.setattr(devices.Accelerator, "properties", property(lambda gpu: properties(gpu.device)))

    def install(name):
        spec = importlib.util.spec_from_file_location(name, FAKE_SMI / f"{name}.py")
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        module.time = clock
        monkeypatch.setitem(sys.modules, name, module)
        monkeypatch.setattr(torch.version, "hip", "7.0.0" if name == "amdsmi" else None)
        return module

    def watch(card, seconds):
        monitor = telemetry.Monitor(torch.device("cuda", card))
        monitor._stopped, clock.end = clock, clock.now + seconds
        with monitor:
            assert not monitor._sensor or clock.over.wait(60)
        return monitor

    return SimpleNamespace(install=install, watch=watch)


def properties(device):
    uuid = f"0{device.index + 1}000000-0000-0000-0000-000000000000"
    return SimpleNamespace(uuid=uuid, pci_domain_id=0, pci_bus_id=device.index + 1, pci_device_id=0)


def unsupported(*_):
    raise RuntimeError("not supported")


@pytest.mark.parametrize(
    ("library", "card", "expected"),
    [
        ("pynvml", 0, (1900, 60, 250, 2.5, [])),
        ("pynvml", 1, (1000, 90, 250, 2.5, ["thermal"])),
        ("amdsmi", 0, (2500, 55, 200, None, None)),
        ("amdsmi", 1, (2100, 95, 600, 6.0, ["thermal"])),
    ],
)
def test_each_card_is_read_in_the_right_units(rig, library, card, expected):
    rig.install(library)
    monitor = rig.watch(card, seconds=4)
    summary = asdict(monitor.summary(items=400))
    assert list(summary) == [
        "clock_mhz",
        "temperature_celsius",
        "power_watts",
        "joules_per_item",
        "throttling",
    ]
    *numbers, throttling = summary.values()
    assert numbers == pytest.approx(expected[:4])
    assert throttling == expected[4]
    assert [str(w).partition(" lowered")[0] for w in monitor.warnings()] == ["throttled: cuda:1"] * card


@pytest.mark.parametrize(("seconds", "watts"), [(1.9, 250), (0.1, None)])
def test_a_short_span_gives_no_energy(rig, seconds, watts):
    rig.install("pynvml")
    summary = asdict(rig.watch(0, seconds).summary(100))
    assert (summary["joules_per_item"], summary["power_watts"], summary["clock_mhz"]) == (None, watts, 1900)


@pytest.mark.parametrize("milliwatts", [0, 250, -250_000])
def test_a_counter_that_contradicts_the_power_is_dropped(rig, milliwatts):
    nvml = rig.install("pynvml")
    nvml.nvmlDeviceGetTotalEnergyConsumption = lambda _: 1e12 + milliwatts * nvml.time.now
    summary = asdict(rig.watch(0, 4).summary(100))
    assert (summary["joules_per_item"], summary["power_watts"]) == (None, 250)


@pytest.mark.parametrize(("capped", "warnings"), [(2, 0), (12, 1)])
def test_the_power_limit_is_a_warning_only_when_it_lasts(rig, capped, warnings):
    bits = iter([0x4] * capped + [0] * 20)
    rig.install("pynvml").nvmlDeviceGetCurrentClocksEventReasons = lambda _: next(bits)
    monitor = rig.watch(0, 4)
    assert monitor.summary(1).throttling == ["power"]
    assert len(monitor.warnings()) == warnings


def test_unsupported_readings_are_null(rig):
    nvml = rig.install("pynvml")
    for name in [name for name in vars(nvml) if name.startswith("nvmlDeviceGet") and "Handle" not in name]:
        setattr(nvml, name, unsupported)
    monitor = rig.watch(0, 4)
    assert set(astuple(monitor.summary(1))) == {None}
    assert monitor.warnings() == []


@pytest.mark.parametrize("library", ["pynvml", "amdsmi"])
def test_no_library_or_no_such_card_gives_nothing(rig, monkeypatch, library):
    rig.install(library)
    assert rig.watch(5, 1).summary(1) is None
    monkeypatch.setitem(sys.modules, library, None)
    assert rig.watch(0, 1).summary(1) is None
    assert telemetry.driver_version() is None


def test_a_partition_is_not_given_the_whole_cards_figures(rig):
    rig.install("amdsmi").amdsmi_get_gpu_device_bdf = lambda handle: f"0000:01:00.{len(handle)}"
    assert rig.watch(0, 1).summary(1) is None


@pytest.mark.parametrize("call", ["nvmlInit", "nvmlDeviceGetClockInfo"])
def test_a_stuck_driver_does_not_hold_the_case(rig, monkeypatch, call):
    released = threading.Event()
    setattr(rig.install("pynvml"), call, lambda *_: released.wait(60))
    monkeypatch.setattr(telemetry, "PATIENCE_SECONDS", 0.2)
    monkeypatch.setattr(telemetry, "time", time)
    with telemetry.Monitor(torch.device("cuda", 0)) as monitor:
        pass
    assert monitor.summary(1) is None
    released.set()


@pytest.mark.parametrize(
    ("library", "files", "by_library", "text", "by_file"),
    [
        ("amdsmi", "AMD", "6.14.14", "6.12.12\n", "6.12.12"),
        (
            "pynvml",
            "NVIDIA",
            "580.65.06",
            "NVRM version: x86_64 Module  570.86.15  Thu\nGCC 12.3.0",
            "570.86.15",
        ),
    ],
)
def test_the_driver_version(rig, monkeypatch, tmp_path, library, files, by_library, text, by_file):
    rig.install(library)
    monkeypatch.setattr(telemetry, f"{files}_VERSION_FILES", (tmp_path / "version",))
    assert telemetry.driver_version() == by_library
    (tmp_path / "version").write_text(text)
    monkeypatch.setitem(sys.modules, library, None)
    assert telemetry.driver_version() == by_file
