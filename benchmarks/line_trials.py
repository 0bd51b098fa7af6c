"""Does a failed gate name the right line? Runs the whole command on commits with planted slowdowns.

    python benchmarks/line_trials.py FOLDER
    python benchmarks/line_trials.py FOLDER --only item dtype

Each commit also moves a function and renames variables on heavy lines, which must not be blamed. The time that is
given to the right line is held against the rise that the gate measured. What a trial printed is in FOLDER/NAME.
"""

from __future__ import annotations

import argparse
import json
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from trials import commands
from trials.project import git

RIGHT = "  # right"
TEST = """\
import stepbench
from layers import make

@stepbench.benchmark(mode={mode!r}, device="cpu")
def test_step(case):
    return stepbench.Model(*make({model!r}, {batch}), lambda output: output.square().mean(), items=1)
"""
RENAMED = {"features": "maps", "hidden": "wide", "both": "joined", "seen": "vectors"}


@dataclass(frozen=True)
class Slowdown:
    model: str
    mode: str
    old: str
    new: str
    """With RIGHT after each line that is a right answer."""


def _after(model: str, mode: str, line: str, *added: str) -> Slowdown:
    return Slowdown(model, mode, line, "\n".join([line, *added]))


SLOWDOWNS = {
    "item": _after(
        "recurrent",
        "eval",
        "keep = torch.sigmoid(self.gate(both))",
        "self.extremes = keep.min().item(), keep.max().item()" + RIGHT,
    ),
    "contiguous": _after(
        "convolutional",
        "eval",
        "y = self.first(x)",
        "y = y.transpose(1, 3).contiguous().transpose(1, 3).contiguous()" + RIGHT,
    ),
    "python-loop": _after(
        "transformer",
        "eval",
        "states = self.blocks(self.embed(tokens))",
        "checksum = 0",
        "for number in range(150_000):" + RIGHT,
        "    checksum += number % 7" + RIGHT,
    ),
    "dtype": Slowdown(
        "recommender",
        "eval",
        "scores = user @ catalogue.T",
        f"user, catalogue = user.double(), catalogue.double(){RIGHT}\n"
        "scores = user @ catalogue.T\nscores = scores.float()",
    ),
    "backward": Slowdown(
        "transformer",
        "train",
        "last = rms_norm(states)[:, -1]",
        f"last = rms_norm(states)\nlast = [last[:, at] for at in range(128)]{RIGHT}\nlast = torch.stack(last)[-1]",
    ),
    "own-backward": Slowdown(
        "convolutional",
        "train",
        "gate = torch.sigmoid(x)",
        "gate = (1 / (1 + torch.e ** -x.double())).float()" + RIGHT,
    ),
    "helper": Slowdown(
        "transformer",
        "eval",
        "scale = torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)",
        "scale = torch.rsqrt(x.abs().double().pow(2.000001).mean(-1, keepdim=True).float() + 1e-6)" + RIGHT,
    ),
    "called-twice": _after(
        "convolutional", "eval", "pooled = features.mean((2, 3))", "self.stages[0](features)" + RIGHT
    ),
    "sleep": Slowdown("recommender", "train", "time.sleep(0)", "time.sleep(0.02)" + RIGHT),
    "sort": Slowdown(
        "recommender",
        "eval",
        "best = scores.topk(10).values",
        "best = scores.topk(400).values[:, :10]" + RIGHT,
    ),
    "attention": Slowdown(
        "transformer",
        "eval",
        "heads = F.scaled_dot_product_attention(q, k, v)",
        "with nn.attention.sdpa_kernel(nn.attention.SDPBackend.MATH):"
        f"{RIGHT}\n    heads = F.scaled_dot_product_attention(q, k, v){RIGHT}",
    ),
    "logging": _after(
        "recurrent",
        "train",
        "state = torch.zeros_like(sequence[0])",
        "self.log = str(sequence[:60].tolist())" + RIGHT,
    ),
    "checkpoint": Slowdown(
        "convolutional",
        "train",
        "features = stage(features)",
        "from torch.utils.checkpoint import checkpoint\n"
        "features = checkpoint(stage, features, use_reentrant=False)" + RIGHT,
    ),
    "stall": _after(
        "convolutional",
        "eval",
        "features = self.stem(images)",
        "self.steps = getattr(self, 'steps', 0) + 1",
        "if self.steps % 8 == 0:",
        "    self.order = features.flatten().sort()" + RIGHT,
    ),
}


def commits(slowdown: Slowdown) -> tuple[str, str]:
    old = (commands.PLANTED / "_small_models.py").read_text()
    (indent,) = re.findall(rf"^( +){re.escape(slowdown.old)}$", old, re.MULTILINE)
    new = old.replace(slowdown.old, slowdown.new.replace("\n", "\n" + indent))
    (helper,) = re.findall(r"^def rms_norm.*?\n\n\n", new, re.MULTILINE | re.DOTALL)
    new = new.replace(helper, "") + "\n\n" + helper
    return old, re.sub(r"\w+", lambda word: RENAMED.get(word[0], word[0]), new)


def trial(name: str, folder: Path) -> tuple[bool, bool, str]:
    """Whether the right line is first, whether only wrong lines are named, and a row of the table."""
    slowdown, project = SLOWDOWNS[name], folder / name / "project"
    shutil.rmtree(project.parent, ignore_errors=True)
    project.mkdir(parents=True)
    batch = 8 if slowdown.mode == "eval" else 3
    (project / "test_speed.py").write_text(TEST.format(mode=slowdown.mode, model=slowdown.model, batch=batch))
    git(project, "init", "-q", "-b", "main")
    for text in commits(slowdown):
        (project / "layers.py").write_text(text)
        git(project, "add", ".")
        git(project, "commit", "-qm", "Edit")
    saved = project.parent / "result.json"
    words = [
        "-m",
        "pytest",
        "--stepbench-against=git:HEAD~1",
        "--stepbench-gate=3%",
        f"--benchmark-json={saved}",
    ]
    variables = {"STEPBENCH_CACHE": str(folder / "cache")}
    done = commands.python(words, project, project.parent / "printed.txt", variables)
    if not (benchmarks := json.loads(saved.read_text())["benchmarks"]):
        return False, False, f"{name:13} no result: see {done.log}"
    found = benchmarks[0]["extra_info"]["comparison"]
    right = [number for number, line in enumerate(text.splitlines(), 1) if line.endswith(RIGHT)]
    lines = [cause for cause in found["causes"] if cause["file"]]
    hits = [cause for cause in lines if cause["file"] == "layers.py" and cause["line"] in right]
    is_first = bool(hits) and hits[0] == found["causes"][0]
    answer = "first" if is_first else "named" if hits else "WRONG" if lines else "none"
    share = sum(cause["share"] for cause in hits)
    row = f"{name:13} {found['verdict']:7} {found['ratio'] - 1:+7.1%}  {answer:6} {share:4.0%} of the rise, "
    return is_first, answer == "WRONG", f"{row}{len(lines) - len(hits)} other lines, {done.seconds:.0f} s"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path, help="for the trials, outside the checkout")
    parser.add_argument("--only", nargs="+", choices=SLOWDOWNS, default=list(SLOWDOWNS))
    args = parser.parse_args()
    first = wrong = 0
    for name in args.only:
        is_first, is_wrong, row = trial(name, args.folder.resolve())
        first, wrong = first + is_first, wrong + is_wrong
        print(row, flush=True)
    print(
        f"\nThe right line was first in {first} of {len(args.only)}. A wrong line was named alone in {wrong}."
    )


if __name__ == "__main__":
    main()
