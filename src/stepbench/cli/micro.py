"""`stepbench micro`: one network, with the flags of ROCm's micro_benchmarking_pytorch.py."""

from __future__ import annotations

import argparse

from stepbench.catalog import options
from stepbench.compat.micro import invocation
from stepbench.core.cases.budget import DEFAULT_CASE_TIMEOUT


def add_arguments(parser: argparse.ArgumentParser) -> None:
    _add_work(parser)
    _add_devices(parser)
    _add_outputs(parser)


def _add_work(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the work").add_argument
    add("--network", metavar="NAME", required=True, help="a classifier or segmenter in `stepbench list`")
    add("--batch-size", metavar="N", default="64", help="split over the devices (default: 64)")
    add("--iterations", metavar="N", default="20", help="time at least this many steps (default: 20)")
    add("--mode", metavar="MODE", default="training", help="training (default) or inference")
    add(
        "--fp16",
        type=int,
        choices=(0, 1),
        default=0,
        help="1: half, with fp32 batch norms and master weights",
    )
    add("--amp", action="store_true", help="fp32 weights under fp16 autocast")
    add("--amp-opt-level", metavar="N", default="0", help="0 is fp32, 1 is --amp, 2 is --fp16 1")
    add("--nhwc", action="store_true", help="use the channels-last layout")
    add("--opt-step", metavar="N", default="1", help="steps to each optimizer update")
    add("--compile", action="store_true", help="use torch.compile")
    add("--compileContext", metavar="DICT", help="its arguments, such as \"{'mode': 'max-autotune'}\"")
    options.declare(add, only=("models_dir",))


def _add_devices(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("several devices (torchrun needs none of these)").add_argument
    add("--dataparallel", action="store_true", help="one process, with DataParallel")
    add("--distributed_dataparallel", action="store_true", help="one process for each device id")
    add("--device_ids", metavar="IDS", help="such as 0,1 (default: every GPU with those two, else GPU 0)")
    add("--rank", metavar="N", type=int, help="of this invocation, from 0")
    add("--world-size", metavar="N", type=int, help="the number of invocations")
    add("--dist-backend", type=str.lower, choices=("nccl", "gloo"), help="default: nccl; gloo with no GPU")
    add("--dist-url", metavar="URL", help="where the ranks meet, such as tcp://127.0.0.1:4332")
    add("--case-timeout", metavar="SECONDS", default=DEFAULT_CASE_TIMEOUT, help="end ranks after this long")


def _add_outputs(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("outputs (profiles come from further, untimed steps)").add_argument
    add("--csv-file", metavar="FILE", help="append a row to this CSV")
    add("--output-file", metavar="NAME", help="name the result, and write NAME.json and a CSV row")
    add("--output-dir", metavar="DIR", help="write the JSON and benchmark_summary.csv here")
    add("--flops-prof-step", metavar="N", type=int, default=0, help="above 0: show FLOPs by module")
    add("--kineto", action="store_true", help="show the top operators, and write a trace")
    add("--profiler-output", metavar="NAME", help="write that trace as NAME.json, or in the folder NAME/")
    add("--autograd_profiler", action="store_true", help="emit NVTX or ROCTX markers")
    add("--throughput-first", action="store_true", help="print it before the time, as ROCm's script now does")


def main(args: argparse.Namespace) -> int:
    invocation.run(args)
    return 0
