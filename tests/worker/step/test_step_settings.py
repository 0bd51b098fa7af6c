"""Protocols, optimizers, torch's switches, and the advice that a failure gives."""

import copy
import types
import typing
from dataclasses import replace

import pytest
import torch
from torch import nn

from inline_models import SPEC, kinds, squares, workload_of
from stepbench import Case, Generation, Model, Skip
from stepbench.core.cases.axes import OPTIMIZERS
from stepbench.core.cases.spec import ModelSpec
from stepbench.core.messages import failures
from stepbench.core.results.environment import Environment, SeenDevice, differences
from stepbench.core.results.measurement import Measurement
from stepbench.worker import device as devices
from stepbench.worker.sensors import cpu, machine
from stepbench.worker.step import compiler, precision, refusals
from stepbench.worker.step.switches import RECORDED
from stepbench.worker.step.workload import Workload, watch_for_oom
from stepbench.worker.timing import description

pytestmark = pytest.mark.slow
CHANGES = [
    "torch.backends.cudnn.benchmark = True",
    "torch.backends.cudnn.allow_tf32 = True",
    "torch.backends.cuda.matmul.allow_tf32 = True",
    "torch.set_float32_matmul_precision('medium')",
    "torch.backends.fp32_precision = 'tf32'",
]
GRAPHS = {"device": "cuda", "backend": "inductor", "compile_options": '{"mode": "reduce-overhead"}'}


@pytest.fixture(autouse=True)
def switches_off_afterwards():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)
    precision.set_switches(Case("any"))


def linear(case):
    return Model(nn.Linear(8, 8), (torch.randn(4, 8),), loss=squares)


def switches():
    cudnn = torch.backends.cudnn
    return torch.backends.cuda.matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark


@pytest.mark.parametrize("change", CHANGES)
def test_the_case_settings_hold_against_a_model_file(change):
    workload = workload_of(lambda case: exec(change) or linear(case))
    workload.step()
    assert switches() == (False, False, False)
    assert torch.backends.mkldnn.matmul.fp32_precision == "none"
    assert kinds(workload) == ["switches-restored"]


@pytest.mark.parametrize("change", [*CHANGES, "with torch.backends.cudnn.flags(benchmark=True): pass"])
def test_a_step_that_changes_them_is_warned_of(change):
    workload = workload_of(lambda case: Model(lambda: exec(change), (), items=1))
    workload.step(), workload.step()
    assert kinds(workload) == kinds(workload) == ["switches-changed"]


def test_a_change_in_the_first_step_alone_is_undone():
    changes = ["torch.set_num_threads(1)"]
    workload = workload_of(
        lambda case: Model(lambda: changes and exec(changes.pop()), (), items=1), threads=2
    )
    workload.step(), workload.step()
    assert (torch.get_num_threads(), kinds(workload)) == (2, ["switches-restored"])


@pytest.mark.parametrize(
    "change",
    [
        "torch.set_num_threads(1)",
        "torch.set_grad_enabled(False)",
        "torch.set_default_dtype(torch.float64)",
        "torch.set_default_device('meta')",
        "torch.autocast('cpu', torch.bfloat16).__enter__()",
    ],
)
def test_the_case_settings_hold_against_an_import(tmp_path, change):
    (tmp_path / "net.py").write_text(
        f"import torch, stepbench\n{change}\n"
        "def build(case):\n"
        "    loss = lambda output: (output * torch.ones(8)).sum()\n"
        "    return stepbench.Model(torch.nn.Linear(8, 8), (torch.randn(1, 8),), loss)\n"
    )
    workload = Workload(ModelSpec("net", str(tmp_path / "net.py")), Case("net", "train", threads=2))
    outputs = []
    workload.module.register_forward_hook(lambda *call: outputs.append(call[2]))
    assert workload.step().dtype == outputs[0].dtype == torch.float32
    assert workload.module.weight.grad.is_cpu
    assert torch.get_num_threads() == 2


def test_the_users_own_switches_are_saved_and_named():
    def measurement():
        return Measurement("any", [1.0], setup=description.setup_of(workload_of(linear)))

    usual = measurement()
    with torch.autograd.set_detect_anomaly(True), torch.backends.mkldnn.flags(False, allow_tf32=None):
        changed = measurement()
    assert differences(Environment(), Environment(), usual, changed) == [
        "anomaly detection off -> on",
        "mkldnn.enabled on -> off",
    ]
    assert differences(Environment(), Environment(), Measurement("old", [1.0]), changed) == []
    assert set(usual.setup.switches) >= set(RECORDED)


def test_cpus_of_one_name_are_told_apart():
    def threads(family, cores):
        design = {"cpu family": family, "model": "1", "physical id": "0"}
        return [design | {"processor": str(n), "core id": str(n % cores)} for n in range(2 * cores)]

    assert cpu.hardware(threads("25", 8)) == "family 25, model 1, 8 cores"
    assert cpu.hardware([{"processor": "0", "CPU part": "0xd0c"}]) == "part 0xd0c, 1 core"
    old, new, unrecorded = (
        Environment(devices=[SeenDevice("cpu", "AMD EPYC", hardware=hardware)])
        for hardware in (*map(cpu.hardware, (threads("25", 8), threads("26", 8))), None)
    )
    assert len(differences(old, new)) == 1
    assert differences(unrecorded, new) == []
    assert (
        description.setup_of(workload_of(linear)).device_hardware
        == machine.describe()["devices"][0]["hardware"]
    )


@pytest.mark.parametrize(
    ("hip", "properties", "lacks"),
    [
        (None, {"major": 7, "minor": 5}, {"tf32", "bf16", "fp8", "int4"}),
        (None, {"major": 8, "minor": 6}, {"fp8"}),
        (None, {"major": 10, "minor": 0}, set()),
        ("7.0", {"gcnArchName": "gfx90a:sramecc+"}, {"tf32", "fp8"}),
        ("7.0", {"gcnArchName": "gfx942:sramecc+"}, set()),
    ],
)
def test_what_each_gpu_supports(monkeypatch, hip, properties, lacks):
    monkeypatch.setattr(torch.version, "hip", hip)
    monkeypatch.setattr(devices.Accelerator, "properties", types.SimpleNamespace(**properties))
    gpu = devices.Accelerator(torch.device("cuda"))
    assert {feature for feature in typing.get_args(devices.Feature) if not gpu.supports(feature)} == lacks


def test_cudnn_running_out_of_memory_is_oom_or_a_warning(monkeypatch):
    statistics = {"num_ooms": 0}
    monkeypatch.setattr(torch.cuda, "memory_stats", lambda device=None: statistics)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    no_engine = RuntimeError("GET was unable to find an engine to execute this computation")
    warnings = watch_for_oom([torch.device("cuda")])
    assert (failures.classify(no_engine, None).status, warnings()) == ("error", [])
    assert failures.is_out_of_memory(RuntimeError("CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"))
    statistics["num_ooms"] = 1
    assert (failures.classify(no_engine, None).status, warnings()[0].kind) == ("oom", "near-oom")


def test_a_protocol_sets_the_switches_and_the_step():
    assert not workload_of(linear, protocol="timm", autotune=True).warnings
    assert switches() == (True, True, True)
    assert not workload_of(linear, protocol="pytorch-gpu-benchmark").step().is_inference()
    assert switches() == (False, True, False)


def test_rocms_protocol_keeps_norms_in_fp32_and_decays_weights():
    def build(case):
        return Model(nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8)), (torch.randn(4, 8),), loss=squares)

    workload = workload_of(build, mode="train", precision="fp16", protocol="rocm-micro-benchmarking")
    workload.step()
    layer, norm = workload.module
    assert (layer.weight.dtype, norm.weight.dtype, norm.running_var.dtype) == (
        torch.half,
        torch.float,
        torch.float,
    )
    assert (norm.weight < 1).all()
    assert workload.updaters[workload.module]._optimizer.defaults["weight_decay"] == 1e-4


@pytest.mark.parametrize("name", ["fp32", "bf16"])
def test_a_complex_parameter_stays_complex_and_trains(name):
    class Spectral(nn.Linear):
        def forward(self, x):
            return super().forward(x).float() * self.filter

    def build(case):
        module = Spectral(8, 8)
        module.filter = nn.Parameter(torch.full((8,), 1j))
        return Model(module, (torch.randn(4, 8),), loss=squares)

    workload = workload_of(build, mode="train", precision=name)
    workload.step()
    assert workload.module.weight.dtype == workload.precision.weights
    assert ((workload.module.filter.imag > 0.9) & (workload.module.filter.imag < 1)).all()


@pytest.mark.parametrize("name", [name for name in OPTIMIZERS if name != "none"])
def test_each_optimizer_updates_as_its_plain_form_does_and_holds_what_the_fit_check_says(name):
    workload = workload_of(linear, mode="train", optimizer=name)
    twin, (family, _, form) = copy.deepcopy(workload.module), name.partition("_")
    kind = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}[family]
    plain = kind(twin.parameters(), lr=1e-4, **({"momentum": 0.9} if family == "sgd" else {}))
    for _ in range(3):
        workload.step()
        plain.zero_grad()
        squares(twin(*workload.inputs)).backward()
        plain.step()
    assert torch.allclose(workload.module.weight, twin.weight, rtol=0, atol=1e-7)
    used = workload.updaters[workload.module]._optimizer
    assert type(used) is kind
    assert [key for key in ("fused", "foreach") if used.defaults[key]] == [form] * bool(form)
    states = [value for state in used.state.values() for value in state.values() if value.dim()]
    assert refusals.weights_need(72, workload.case) == 2 * workload.weight_bytes + sum(
        s.nbytes for s in states
    )


def test_fused_sgd_survives_an_overflow_in_its_first_step():
    def weights_after(optimizer):
        workload, factors = (
            workload_of(linear, mode="train", precision="amp", optimizer=optimizer),
            [torch.inf],
        )
        workload.module.weight.register_hook(lambda gradient: gradient * (factors.pop() if factors else 1))
        workload.step(), workload.step()
        assert workload.skipped_updates() == 1
        return workload.module.weight

    assert torch.allclose(weights_after("sgd_fused"), weights_after("sgd"), rtol=0, atol=1e-7)


def test_the_fit_check_knows_of_sharding(monkeypatch):
    monkeypatch.setattr(refusals.memory, "capacity", lambda device: 24 * 2**30)
    spec, gpu = replace(SPEC, parameters=7 * 10**9), torch.device("cuda")
    case = Case("big", "train", "cuda", "bf16", optimizer="adamw_fused", world_size=6, parallel="ddp")
    for too_big in (case, replace(case, parallel="fsdp", world_size=5)):
        with pytest.raises(Skip, match="fsdp needs a --world-size of 6"):
            refusals.check_fits(spec, too_big, gpu)
    refusals.check_fits(spec, replace(case, parallel="fsdp"), gpu)


def test_latency_times_each_decode_step():
    def build(case):
        return Model(nn.Identity(), (torch.ones(1),), generation=Generation(torch.neg, torch.neg))

    for latency, count in ((True, 4), (False, 0)):
        workload = workload_of(build, mode="generate", new_tokens=5, latency=latency)
        workload.step()
        assert len(workload.token_seconds) == count


def test_tf32_on_amd_says_that_convolutions_are_left_out(monkeypatch):
    gpu = torch.device("cuda")
    assert precision.warnings_about("tf32", gpu) == []
    monkeypatch.setattr(torch.version, "hip", "7.0")
    assert precision.warnings_about("fp32", gpu) == []
    assert "convolutions run in fp32" in precision.warnings_about("tf32", gpu)[0].text


def test_what_cuda_graphs_cannot_run_is_refused_and_what_they_skip_is_said():
    with pytest.raises(Skip, match="--accumulate"):
        workload_of(linear, mode="train", accumulate=2, **GRAPHS)

    def decode():
        raise RuntimeError(
            "accessing tensor output of CUDAGraphs that has been overwritten by a subsequent run"
        )

    with pytest.raises(Skip, match="cache"):
        compiler.as_own_step(decode)()

    from torch._inductor.cudagraph_utils import log_cudagraph_skip_and_bump_counter

    warnings = compiler.watch_for_skipped_graphs()
    assert warnings() == []
    log_cudagraph_skip_and_bump_counter("mutated inputs")
    assert [warning.kind for warning in warnings()] == ["graphs-skipped"]


@pytest.mark.parametrize(
    ("case", "advice"),
    [
        (Case("m", batch_size=8), "try --batch-size 4"),
        (Case("m", seq_len=512), "try --seq-len 256, --precision bf16 or a smaller model"),
        (Case("m", precision="fp16"), "try a smaller model"),
        (
            Case("m", "train", "cuda", optimizer="adam"),
            "try --precision amp_bf16, --optimizer sgd, --parallel fsdp on several devices or a smaller model",
        ),
    ],
)
def test_out_of_memory_advice_fits_the_case(case, advice):
    failure = failures.classify(RuntimeError("Invalid buffer size: 40.00 GiB"), case)
    assert failure.status == "oom"
    assert failure.reason.endswith(advice)


def test_a_gpu_without_kernels_gets_a_hint():
    error = RuntimeError("CUDA error: no kernel image is available for execution on the device")
    assert "no kernels for the GPU" in failures.classify(error, None).reason
