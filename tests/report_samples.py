"""Small result files of each tool's shape, and a way to run the command on them."""

import argparse
import csv
import json
from pathlib import Path

from stepbench.cli import report as command
from stepbench.core.cases.case import Case
from stepbench.report.page.content import build_report
from stepbench.store.sources import read_sources

PUBLISHED = Path(__file__).parents[2] / "shared" / "gpu-results"
ROCM_HEADER = (
    "Name,GPUs,Mini batch size [img],Mini batch size [img/gpu],Throughput [img/sec],Time per mini-batch"
)


def result(model="resnet50", mode="train", precision="fp32", ms=100.0, info=None, **axes):
    """An entry of `benchmarks`. Its median and mean are `ms`, and its quartiles are 2% either side."""
    case = Case(model, mode, precision=precision, **{"device": "cuda", "batch_size": 12, **axes})
    extra = {
        **case.work(),
        "device_name": "Card",
        "revision": 1,
        "inputs": f"{case.batch_size}x3x224x224",
        "parameters": 1000,
        "items_per_step": case.batch_size * case.world_size,
        "unit": "images/s",
        "warnings": [],
        **(info or {}),
    }
    samples = [ms / 1e3 * factor for factor in (0.9, 0.98, 1.0, 1.02, 1.1)]
    return {"name": case.name, "stats": {"data": samples}, "extra_info": extra}


def saved_run(path, results, card=None, day=1, unmeasured=(), machine=None, **top):
    for entry in results if card else ():
        entry["extra_info"]["device_name"] = card
    outcomes = [{"name": entry["name"], "status": "measured", "reason": ""} for entry in results]
    outcomes += [dict(zip(("name", "status", "reason"), entry, strict=True)) for entry in unmeasured]
    document = {
        "machine_info": {"node": "workbench", "pytorch_version": "2.13.0", **(machine or {})},
        "datetime": f"2026-03-{day:02}T12:00:00+00:00",
        "benchmarks": results,
        "stepbench": {"format": 1, "outcomes": outcomes},
        **top,
    }
    return write_json(path, document)


def write_json(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def timings_file(folder, name, medians):
    """Three steps of each model, around its median in milliseconds."""
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / name).open("w", newline="", encoding="utf-8") as file:
        steps = ([ms * factor for ms in medians.values()] for factor in (1.05, 1.0, 0.95))
        csv.writer(file).writerows([list(medians), *steps])
    return folder / name


def card_folder(root, card, batch=12, gpus=1, **precisions):
    """A pytorch-gpu-benchmark folder. Each keyword, such as `half`, gives the train medians by model."""
    folder = root / card
    for precision, medians in (precisions or {"float": {"resnet50": 100.0}}).items():
        timings_file(folder, f"{card}__{precision}_model_train_benchmark.csv", medians)
    if batch:
        write_json(folder / "config.json", {"BATCH_SIZE": batch * gpus, "NUM_GPU": gpus})
    return folder


def report_of(*paths, **filters):
    return build_report(read_sources(paths), paths, filters)


def run_command(*arguments):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    return command.main(parser.parse_args([str(argument) for argument in arguments]))


def parts_of(report, section, **filters):
    return [part for card in report.sections[section].cards if card.shown(**filters) for part in card.parts]


def values(chart):
    return {bar.label: round(bar.value, 3) for bar in chart.bars}
