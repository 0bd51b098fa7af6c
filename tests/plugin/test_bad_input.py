"""Bad input gets one line and exit 4, before anything runs."""

import sys

import pytest

from harness import command, suite

pytestmark = pytest.mark.slow

NEED_TORCH = ("inductor", "matmul", "not a ROCm build")
CASES = [
    (["--model=resnet5"], "resnet50"),
    (["--batch-size=0"], "--batch-size"),
    (["--precision=fp8"], "choose from"),
    (["--device=gpu0"], "unknown device"),
    (["--device=cuda"], "sees no such device"),
    (["--device=hip"], "not a ROCm build"),
    (["--models-dir=nowhere"], "does not exist"),
    (["--suite=nothing"], "quick"),
    (["--model=alexnet", "--mode=generate"], "has the mode generate"),
    (["--model=alexnet", "--seq-len=8"], "a model with a length"),
    (["-k", "decoder", "--seq-len=65"], "beyond the context"),
    (["--backend=inducter"], "inductor"),
    (["--backend=inductor", "--compile-options={'matmul-padding': True}"], "matmul"),
    (["--backend=inductor", "--compile-mode=default", "--compile-options={'a': 1}"], "not both"),
    (["--case-timeout=nan"], "--case-timeout"),
    (["--gate=5%"], "needs a baseline"),
    (["--benchmark-compare-fail=min:5%"], "needs a baseline"),
    (["--benchmark-compare", "--gate=nan"], "percentage"),
    (["--benchmark-compare", "--gate=5", "--benchmark-disable"], "without timing"),
    (["--benchmark-compare", "--gate=5", "--benchmark-skip"], "without timing"),
    (["--benchmark-compare", "--gate=5", "--setup-plan"], "without timing"),
    (["--benchmark-compare", "--gate=memroy:5%"], "unknown metric"),
    (["--in-process", "--allocator=steady,system"], "one --allocator"),
    (["--model=resnet18", "--param=head_dim=8"], "head_dim"),
    (["--benchmark-timer=time.process_time"], "wall clock"),
    (["--benchmark-cprofile=tottime"], "--in-process"),
    (["--against=/no/such/python"], "not a Python interpreter"),
    (["--against-env=NAME"], "KEY=VALUE"),
    (["--against-args=--model alexnet"], "--against-args"),
    (["--resume"], "no interrupted run"),
]


@pytest.mark.parametrize(("arguments", "word"), CASES, ids=[" ".join(each) for each, _ in CASES])
def test_the_suite_refuses(tmp_path, arguments, word):
    suite(tmp_path, *arguments, CUDA_VISIBLE_DEVICES="", fake_workers=word not in NEED_TORCH).refused(word)
    assert not (tmp_path / "run.json").exists()


def test_an_interpreter_without_torch_is_refused(tmp_path):
    import venv

    venv.create(tmp_path / "bare", symlinks=sys.platform != "win32")
    suite(tmp_path, "--model=tiny", f"--against={tmp_path}/bare/bin/python").refused("--against", "torch")


@pytest.mark.parametrize(
    ("arguments", "word"),
    [
        (["frobnicate"], "invalid choice"),
        (["run", "resnet5000"], "resnet50"),
        (["run", "resnet50", "--bs", "0"], "--batch-size"),
        (["run", "resnet50", "-o", "nowhere/run.json"], "nowhere"),
        (["run", "resnet50", "--world-size=2", "--global-batch-size=3"], "does not divide"),
        (["info", "nothing"], "unknown model"),
        (["compare", "a.json", "b.json"], "a.json"),
    ],
)
def test_the_commands_refuse(tmp_path, arguments, word):
    command(tmp_path, *arguments).refused(word)
