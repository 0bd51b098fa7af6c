import json
import subprocess

import pytest
import torch

from fake_worker import FakeLauncher
from harness import ROOT, command, needs_fake_gpu
from stepbench import CaseFailed
from stepbench.cli.main import main
from stepbench.core.messages import failures
from stepbench.core.results.environment import Environment, SeenDevice
from stepbench.doctor import noise
from stepbench.doctor.devices import DeviceReport
from stepbench.launch import preflight
from stepbench.launch.workers.launcher import Launcher
from stepbench.store.format import extra_info
from stepbench.store.peaks import Peaks
from stepbench.worker.sensors import roofline


@pytest.fixture
def doctor(monkeypatch, capsys):
    """Runs it in this process, over the given launcher."""

    def run(launcher, *flags, code=0):
        monkeypatch.setattr("stepbench.cli.doctor.Launcher", lambda timeout: launcher)
        monkeypatch.setattr(noise, "WATCH_SECONDS", 0.01)
        assert main(["doctor", *flags]) == code
        return capsys.readouterr().out

    return run


def with_gpus(count, **answers):
    usual = {"matmul_rate": 1e12, **dict.fromkeys(("neighbours", "try_kernels", "copy_rates", "under_load"))}
    launcher = FakeLauncher(**usual | answers)
    launcher.answers["environment"]["devices"] += [
        {"device": f"cuda:{n}", "name": "Card"} for n in range(count)
    ]
    return launcher


def tree(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(content + "\n")
    return root


@pytest.mark.slow
def test_the_cpus_peaks_are_read_back(doctor, tmp_path, monkeypatch):
    monkeypatch.setattr(roofline, "SIDES", (32,))
    monkeypatch.setattr(roofline, "HOST_COPY_BYTES", 4096)
    monkeypatch.setattr(roofline.sampling, "collect", lambda take, budget, size: [take(1)])
    monkeypatch.setattr(roofline.precision, "set_switches", lambda case: None)
    monkeypatch.setattr(torch, "set_num_threads", lambda count: None)
    out = doctor(Launcher(in_process=True), "--json", "--threads", "1", "--device", "cpu")
    document = json.loads(out)
    (cpu,) = [device for device in document["devices"] if device["device"] == "cpu"]
    rates = cpu["matmul_flops_per_second"]
    assert [name for name, rate in rates.items() if rate] == ["fp64", "fp32", "fp16", "bf16"]
    assert cpu["copy_bytes_per_second"] > 0 and cpu["problems"] == []
    assert "node" not in document["environment"]

    (tmp_path / "peaks.json").write_text(out)
    info = {"runtime": "cpu", "device_name": cpu["name"], "threads": 1, "precision": "fp32", "world_size": 1}
    result = extra_info.parse("case", [4.0], info | {"flops_per_step": rates["fp32"]})
    assert Peaks.read(tmp_path / "peaks.json").annotate(result).metrics.share_of_peak == pytest.approx(0.25)


@needs_fake_gpu
@pytest.mark.slow
def test_a_hot_and_busy_gpu(tmp_path):
    options = {"fake_gpu": True, "PYTHONPATH": f"{ROOT / 'tests/fake-smi'}:{ROOT / 'src'}"}
    options |= {"FAKE_GPU_KERNEL_US": 100, "FAKE_GPU_MEMORY_MB": 64}
    out = command(tmp_path, "doctor", "--device", "cuda:1", **options).expect(0).out
    assert "cuda:0" not in out and "tf32 TFLOP/s" in out and "upload GB/s" in out
    assert "in use by process 4200000" in out
    fix, undo = out.split("To undo that:")
    card = "sudo nvidia-smi -i GPU-02000000-0000-0000-0000-000000000000"
    assert f"{card} --lock-gpu-clocks=900,900" in fix and f"{card} --reset-gpu-clocks" in undo


@pytest.mark.slow
def test_gpus_that_fail_crash_or_hang_are_reported(doctor):
    def try_kernels(device, threads):
        if device == "cuda:0":
            raise failures.classify(RuntimeError("HIP error: invalid device function"), None)

    def matmul_rate(device, threads, precision):
        if status := {"fp64": "crashed", "fp16": "timeout"}.get(precision):
            raise CaseFailed(status, "the worker")
        return 1e12

    launcher = with_gpus(2, try_kernels=try_kernels, matmul_rate=matmul_rate)
    assert "cuda:1 FAILED at matmul in fp64: crashed" in doctor(launcher, code=1)
    out = doctor(launcher, "--device", "cuda", "--json", code=1)
    unsupported, flaky = json.loads(out)["devices"]
    assert "HSA_OVERRIDE_GFX_VERSION" in unsupported["problems"][0]
    assert set(unsupported["matmul_flops_per_second"].values()) == {None}
    crash, hang = flaky["problems"]
    assert crash.startswith("matmul in fp64: crashed") and hang.startswith("matmul in fp16: timeout")
    assert [name for name, rate in flaky["matmul_flops_per_second"].items() if rate] == ["fp32", "tf32"]


@pytest.mark.slow
def test_rates_count_the_work_that_is_done(monkeypatch):
    monkeypatch.setattr(roofline, "_seconds", lambda kernel, device: 0.5)
    monkeypatch.setattr(roofline, "HOST_COPY_BYTES", 4096)
    monkeypatch.setattr(roofline.precision, "set_switches", lambda case: None)
    assert roofline.matmul_rate(torch.device("cpu"), "fp32") == 2 * 128**3 / 0.5
    assert roofline.copy_rates(torch.device("cpu"))["copy_bytes_per_second"] == 2 * 4096 / 0.5


@pytest.mark.slow
def test_a_kernel_with_a_wrong_answer_is_caught(monkeypatch):
    monkeypatch.setattr(roofline.precision, "set_switches", lambda case: None)
    monkeypatch.setattr(torch, "matmul", lambda a, b: a @ b * (a.dtype == torch.float64))
    with pytest.raises(CaseFailed, match="a matrix product gave"):
        roofline.try_kernels(torch.device("cpu"))


def test_what_cannot_be_read_is_unknown(tmp_path):
    findings = [
        noise.governor(tmp_path),
        noise.turbo(tmp_path),
        noise.smt(tmp_path),
        noise.cpu_limit(tmp_path, 4),
    ]
    findings += noise.of_gpu(DeviceReport("cuda:0"), rocm=True)
    assert {(finding.status, finding.fix) for finding in findings} == {("unknown", ())}


@pytest.mark.parametrize(
    ("check", "files"),
    [
        (noise.governor, {f"cpufreq/policy{n}/scaling_governor": "powersave" for n in (0, 1)}),
        (
            noise.governor,
            {
                f"cpufreq/policy{n}/scaling_governor": g
                for n, g in enumerate(["performance", "ondemand", "a b"])
            },
        ),
        (noise.turbo, {"intel_pstate/no_turbo": "0"}),
        (noise.turbo, {"cpufreq/boost": "1"}),
    ],
)
def test_the_printed_commands_fix_and_undo(tmp_path, check, files):
    cpu = tree(tmp_path / noise.CPU, files)

    def state():
        return {name: (cpu / name).read_text().strip() for name in files}

    def apply(commands):
        for each in commands:
            local = each.replace("sudo ", "").replace(" /sys/", " sys/")
            subprocess.run(["sh", "-c", local], cwd=tmp_path, check=True, capture_output=True)

    finding = check(tmp_path)
    assert finding.status == "warning" and state() == files
    apply(finding.fix)
    assert check(tmp_path).status == "ok"
    apply(finding.undo)
    assert state() == files


def test_smt(tmp_path):
    tree(tmp_path / noise.CPU, {"smt/active": "1", "smt/control": "on"})
    assert [command.split()[1] for command in noise.smt(tmp_path).fix + noise.smt(tmp_path).undo] == [
        "off",
        "on",
    ]
    tree(tmp_path / noise.CPU, {"smt/control": "notimplemented"})
    assert (noise.smt(tmp_path).status, noise.smt(tmp_path).fix) == ("warning", ())


@pytest.mark.parametrize(
    ("group", "files", "fix"),
    [
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "250000 100000"}, "2"),
        ("3:cpu,cpuacct:/gone", {"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, "3"),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
        ("0::/", {"cpu.max": "800000 100000"}, None),
    ],
)
def test_container_limits(tmp_path, monkeypatch, group, files, fix):
    monkeypatch.setenv("OMP_NUM_THREADS", "8; x")
    tree(tmp_path / "sys/fs/cgroup", files)
    finding = noise.cpu_limit(tree(tmp_path, {"proc/self/cgroup": group}), threads=8)
    assert finding.status == ("warning" if fix else "ok")
    expected = (f"export OMP_NUM_THREADS={fix}", "export OMP_NUM_THREADS='8; x'") if fix else ()
    assert finding.fix + finding.undo == expected


@pytest.mark.parametrize(("percents", "status"), [([3, 9], "ok"), ([95, 9], "warning"), ([], "unknown")])
def test_load(monkeypatch, percents, status):
    monkeypatch.setattr(noise.psutil, "cpu_percent", lambda *_, **__: percents)
    assert noise.load().status == status


def test_a_gpu_that_torch_does_not_see(doctor, tmp_path, monkeypatch):
    monkeypatch.setattr(preflight, "DEVICE_NODES", {"AMD": tmp_path / "kfd"})
    cpu = [SeenDevice("cpu")]
    assert preflight.unseen_gpus(Environment(devices=cpu)) == []
    (tmp_path / "kfd").touch()
    assert "not a ROCm build" in doctor(with_gpus(0), "--json")
    assert "sees no GPU" not in doctor(with_gpus(1), "--json")
    hidden = Environment(devices=cpu, hip_version="7.0", variables={"HIP_VISIBLE_DEVICES": ""})
    assert preflight.unseen_gpus(hidden)[0].endswith("check HIP_VISIBLE_DEVICES")
    assert "too old for this torch's ROCm 7.0" in preflight.unseen_gpus(Environment(hip_version="7.0"))[0]


@pytest.mark.parametrize("flags", ["--device tpu", "--threads 0", "--threads 1,2", "--case-timeout soon"])
def test_bad_input(capsys, flags):
    assert main(["doctor", *flags.split()]) == 4
    (line,) = capsys.readouterr().err.splitlines()
    assert flags.split()[0] in line
