"""Backends other than eager."""

import sys

import pytest
import torch
from planted_cases import measured, warned, workload
from torch._dynamo.utils import counters
from torch._inductor.runtime.cache_dir_utils import cache_dir
from torch.utils import cpp_extension

from harness import suite
from inline_models import kinds, workload_of
from stepbench import CaseFailed, Model, Skip
from stepbench.worker.step import aot_inductor, compiler, model_file

pytestmark = pytest.mark.slow


def test_compiled_code_is_checked_against_eager_and_its_compile_time_is_apart(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", cache_dir())  # its headers take long to compile
    monkeypatch.setenv("TMPDIR", str(scratch))
    arguments = ["--model=net", "--mode=eval", "--device=cpu", "--precision=fp32"]
    result = suite(tmp_path, *arguments, "--backend=eager,inductor,aot_inductor").expect(0)
    assert not [*scratch.rglob("*.so"), *scratch.rglob("*.pt2"), *scratch.glob("aotinductor*")]
    eager = result.benchmarks["test_eval[net-cpu-fp32-eager]"]
    for backend, graphs in (("inductor", (1, 0, 0)), ("aot_inductor", (None, None, None))):
        compiled = result.benchmarks[f"test_eval[net-cpu-fp32-{backend}]"]
        details = compiled["extra_info"]["compile"]
        assert (details.get("graphs"), details.get("graph_breaks"), details.get("recompiles")) == graphs
        assert details["output_error"] < 1e-5
        assert details["seconds"] > compiled["stats"]["max"]
        assert f"{eager['stats']['mean'] / compiled['stats']['mean']:.2f}x" in result.out
        assert compiled["extra_info"]["counts"]["by_operator"] != eager["extra_info"]["counts"]["by_operator"]


def test_a_graph_break_is_counted():
    before = compiler.graphs_and_breaks()[1]
    assert measured("breaks", mode="train", backend="aot_eager").metrics.compile.graph_breaks == before + 1


def test_a_case_in_which_nothing_was_compiled_says_so():
    counters.clear()
    built = workload_of(
        lambda case: Model(torch.compiler.disable(lambda x: -x), (torch.ones(4),)), backend="aot_eager"
    )
    built.step()
    assert kinds(built) == ["not-compiled"]


def test_a_wrong_answer_is_invalid():
    with pytest.raises(CaseFailed, match="does not give eager's answer"):
        measured("miscompiled", mode="train", backend="aot_eager")


@pytest.mark.parametrize("backend", ["aot_eager", "torchscript"])
def test_dropout_does_not_spoil_the_check(backend):
    measurement = measured("scriptable", mode="train", backend=backend)
    assert measurement.metrics.compile.output_error < 1e-5
    assert "unchecked" not in warned(measurement)


@pytest.mark.parametrize(
    ("model", "mode", "reason"), [("branches", "eval", "cannot export"), ("net", "train", "only in eval")]
)
def test_what_does_not_export_is_skipped(model, mode, reason):
    with pytest.raises(Skip, match=reason):
        compiler.apply(workload(model, mode=mode, backend="aot_inductor"))


def test_a_missing_cuda_toolkit_is_a_skip(tmp_path, monkeypatch):
    for home in (None, str(tmp_path)):
        monkeypatch.setattr(cpp_extension, "CUDA_HOME", home)
        with pytest.raises(Skip, match="CUDA_HOME"):
            aot_inductor.check_tools(torch.device("cuda"))


def test_autocast_is_exported_with_the_model():
    built = workload("net", precision="amp_bf16", backend="aot_inductor")
    assert aot_inductor.export(built).module()(built.inputs, {}).dtype == built.precision.compute


def test_code_that_inductor_wrote_is_not_the_users(tmp_path, monkeypatch):
    from torch._inductor.codecache import PyCodeCache

    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(tmp_path))
    generated = PyCodeCache.load("answer = 42")
    assert generated in sys.modules.values()
    assert __file__ in model_file.users_files()
    assert generated.__file__ not in model_file.users_files()
