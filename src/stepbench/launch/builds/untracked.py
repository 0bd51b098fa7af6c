"""Links in a checkout to the user's untracked files, so that a script finds its data by the same relative paths."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path

from stepbench.launch.builds.import_roots import PathMap
from stepbench.launch.builds.repository import git
from stepbench.store.files import write_atomically

RECORD = "links.json"


def link(paths: PathMap, script: Path) -> tuple[str, ...]:
    """Also to what lies beside the repository, as `../data` does. Code is the commit's own, and gets none."""
    tree, checkout = paths.tree, paths.checkout
    names = filter(None, git(tree, "ls-files", "-z", "--others", "--directory").split("\0"))
    links = {checkout / name: tree / name for name in names}
    with contextlib.suppress(PermissionError):
        links |= {checkout.parent / each.name: each for each in tree.parent.iterdir() if each != tree}
    made = _recorded(checkout)
    wanted = {
        path: target
        for path, target in links.items()
        if target.suffix != ".py" and target.name != "__pycache__" and not script.is_relative_to(target)
        if path != checkout.parent / RECORD and not (path.exists() or path.is_symlink())
    }
    made += map(str, wanted)
    write_atomically(checkout.parent / RECORD, json.dumps(made).encode())
    for path, target in wanted.items():
        with contextlib.suppress(FileExistsError, NotADirectoryError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.symlink_to(target)
    return tuple(path for path in made if Path(path).is_symlink())


def unlink(checkout: Path) -> None:
    """Only a script's writes are kept from the files behind them."""
    for path in filter(Path.is_symlink, map(Path, _recorded(checkout))):
        path.unlink(missing_ok=True)
    (checkout.parent / RECORD).unlink(missing_ok=True)


def _recorded(checkout: Path) -> list[str]:
    record = checkout.parent / RECORD
    return list(json.loads(record.read_bytes())) if record.exists() else []
