"""Makes seeded changes to small trees in FOLDER, `real` or `shielded`, and prints what each did and left."""

import json
import os
import random
import shutil
import sys
from pathlib import Path

from stepbench.worker.script import files
from stepbench.worker.script.overlay import Overlay

TREES, MOVES_EACH = 40, 25
PATHS = ["a", "b", "d", "e", "d/a", "d/b", "d/e", "d/e/a", "e/a", "link/a", "link/b", "d/../a"]


def write(path, mode):
    with open(path, mode) as file:  # noqa: PTH123
        file.write(mode)


MOVES = {
    **{mode: lambda one, _, mode=mode: write(one, mode) for mode in ("w", "a", "x", "r+")},
    "mkdir": lambda one, _: Path(one).mkdir(),
    "makedirs": lambda one, _: Path(one).mkdir(parents=True, exist_ok=True),
    "touch": lambda one, _: Path(one).touch(),
    "truncate": lambda one, _: os.truncate(one, 1),
    "unlink": lambda one, _: Path(one).unlink(),
    "rmdir": lambda one, _: Path(one).rmdir(),
    "rmtree": lambda one, _: shutil.rmtree(one),
    "replace": lambda one, other: Path(one).replace(other),
    "move": shutil.move,
    "copy": shutil.copy2,
    "copytree": lambda one, other: shutil.copytree(one, other),
}


def seen():
    return sorted(
        (f"{folder}/{name}", Path(folder, name).read_text() if name in names else "")
        for folder, folders, names in os.walk(".")
        for name in (*folders, *names)
        if name != "link"
    )


top, kind = Path(sys.argv[1]), sys.argv[2]
for number in range(TREES):
    (tree := top / str(number)).joinpath("d/e").mkdir(parents=True)
    (tree / "link").symlink_to("d")
    for name in ("a", "d/a", "d/e/a"):
        (tree / name).write_text(f"real {name}")
shutil.copytree(top, f"{top}.before", symlinks=True)
if kind == "shielded":
    files.redirect(Overlay(f"{top}.upper", []))
chance, log = random.Random(0), []
for number in range(TREES):
    os.chdir(top / str(number))
    for _ in range(MOVES_EACH):
        move, one, other = chance.choice(list(MOVES)), chance.choice(PATHS), chance.choice(PATHS)
        into_itself = move == "copytree" and one == "d" and other.startswith(("d", "link"))
        if into_itself or (("/../" in one + other or "link" in one + other) and not Path("d").is_dir()):
            continue
        try:
            MOVES[move](one, other)
            result = "done"
        except OSError as error:
            result = "exists" if isinstance(error, FileExistsError) else "failed"
        log.append((f"{number}: {move} {one} {other}", result, seen()))
print(json.dumps(log))
