"""The folders of a checkout that stand for those from which the candidate imports the repository's packages."""

from __future__ import annotations

import importlib.metadata
import json
import os
import subprocess
import sys
import urllib.parse
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from stepbench.launch.builds import cache


@dataclass(frozen=True)
class PathMap:
    tree: Path
    checkout: Path

    def holds(self, path: Path) -> bool:
        """Whether it is the user's own, and not part of an environment or cache that is kept in the tree."""
        kept = [
            folder for folder in (Path(sys.prefix).resolve(), cache.root()) if self.tree in folder.parents
        ]
        installed = {"site-packages", "dist-packages"} & set(path.parts)
        return path.is_relative_to(self.tree) and not installed and not any(map(path.is_relative_to, kept))

    def of(self, path: Path) -> Path:
        return self.checkout / path.relative_to(self.tree) if self.holds(path) else path

    def roots(self, folder: str) -> list[str]:
        """The commit may be from before a move to or from a src layout."""
        in_tree = Path(folder).resolve()
        roots = [in_checkout := self.of(in_tree)]
        if in_checkout != in_tree and in_tree.name == "src" and not in_checkout.exists():
            roots.append(in_checkout.parent)
        if (in_checkout / "src").is_dir() and not (in_tree / "src").exists():
            roots.append(in_checkout / "src")
        return list(map(str, roots))

    def python_path(self, copies: Mapping[Path, Sequence[Path]] = {}) -> str:
        """`copies` has, for each folder that holds an installed copy, the tree's folders that it came from."""
        given = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        inside = [folder for folder in _workers_path() if self.holds(Path(folder).resolve())]
        ahead = [str(each) for folder in given for each in (*copies.get(Path(folder).resolve(), ()), folder)]
        copied = [str(root) for roots in copies.values() for root in roots]
        folders = [root for folder in (*ahead, *inside, *copied) for root in self.roots(folder)]
        return os.pathsep.join(dict.fromkeys([*folders, *self._installed_roots()]))

    def search_path(self, import_paths: Sequence[str]) -> list[Path]:
        """Where a worker of the candidate looks for a module, in order."""
        return [Path(folder).resolve() for folder in (*import_paths, *_workers_path())]

    def installed(self) -> Iterator[tuple[importlib.metadata.Distribution, Path, bool]]:
        """Each distribution that was installed from the tree, its folder, and whether it is editable."""
        for distribution in importlib.metadata.distributions():
            origin = json.loads(distribution.read_text("direct_url.json") or "{}")
            if "dir_info" in origin:
                path = urllib.request.url2pathname(urllib.parse.urlparse(origin["url"]).path)
                if self.holds(project := Path(path).resolve()):
                    yield distribution, project, bool(origin["dir_info"].get("editable"))

    def _installed_roots(self) -> Iterator[str]:
        """For installs that leave nothing on the path: a copy, or an import hook."""
        for distribution, project, _ in self.installed():
            names = (distribution.read_text("top_level.txt") or distribution.name.replace("-", "_")).split()
            base = self.of(project)
            for folder in (base / "src", base, *sorted(base.glob("*"))):
                if any((folder / n / "__init__.py").exists() or (folder / f"{n}.py").exists() for n in names):
                    yield str(folder)
                    break


def _workers_path() -> list[str]:
    """This process's own has gained the current folder, and pytest's."""
    script = "import json, sys; print(json.dumps([folder for folder in sys.path if folder]))"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    return list(json.loads(done.stdout.splitlines()[-1]))
