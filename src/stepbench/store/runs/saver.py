"""The one saver: each case goes to the journal at once, and the whole run to its files at the end."""

from __future__ import annotations

import contextlib
import getpass
import tempfile
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from stepbench.core.errors import UsageError
from stepbench.core.results.run import Outcome, Run
from stepbench.store.files import STREAMS, check_writable, json_bytes, write_json
from stepbench.store.format import reader, writer
from stepbench.store.outputs import Kind, check_output, write_output
from stepbench.store.runs import index
from stepbench.store.runs.journal import Header, Journal
from stepbench.store.runs.storage import Storage


@dataclass(frozen=True)
class Outputs:
    storage: Storage
    save_as: str | None = None
    """The tag under which the run goes into the storage."""
    json_path: Path | None = None
    resume: bool = False
    shard: str | None = None


class Saver:
    def __init__(self, outputs: Outputs, options: dict[str, Any], environment: dict[str, Any]) -> None:
        """Checks the destinations at once, so that no time is spent on a run that cannot be saved."""
        self._storage, self._save_as, self._json_path = outputs.storage, outputs.save_as, outputs.json_path
        self.messages: list[str] = []
        self._journal_whole = True
        self._environment = environment
        # Shards keep out of each other's journals, as a shared file system may lock within one node only.
        folder = self._journal_folder() / (
            f"shard-{outputs.shard.replace('/', '-')}" if outputs.shard else ""
        )
        header = Header(options, environment, self._save_as, str(self._json_path or ""))
        resumed = self._resumed(outputs, folder, header)
        if resumed:
            self.journal = resumed
            if not (self._save_as or self._json_path):
                before = self.journal.header
                self._save_as, self._json_path = (
                    before.save_as,
                    Path(before.json_path) if before.json_path else None,
                )
        try:
            if self._save_as:
                self._storage.prepare()
            if self._json_path:
                check_output(self._json_path, Kind.RUN)
            if not resumed:
                self.journal = Journal.create(folder, header)
        except OSError as error:
            raise UsageError(f"cannot write in the folder {folder}: {error.strerror}") from None

    def select(self, names: Collection[str], basis: str | None = None) -> None:
        self._journal(lambda: self.journal.select(names, self._environment, basis))

    def record(self, outcome: Outcome) -> None:
        self._journal(lambda: self.journal.record(outcome))

    def finish(self, run: Run, document: dict[str, Any], baseline_files: Collection[Path] = ()) -> bool:
        """Save, and say whether that worked."""
        saved = True
        if path := self._json_path:
            is_baseline = path.resolve() in baseline_files
            saved &= self._try(path, lambda: self._replace(path, run, document, is_baseline))
        if self._save_as:
            saved &= self._try(self._storage.root, lambda: self._store(document))
        if not (self._save_as and saved):
            index.note_unsaved(self._storage, document)
        if not saved:
            self._rescue(document)
        elif not run.complete:
            how = "repeat" if run.shard else "add --resume to"
            self.messages.append(f"the run is incomplete: {how} the same command to run the rest")
        with contextlib.suppress(OSError):
            self.journal.complete() if saved and run.complete else self.journal.release()
        return saved

    def abandon(self) -> None:
        """No case ran."""
        with contextlib.suppress(OSError):
            self.journal.release() if self.journal.outcomes else self.journal.delete()

    def _resumed(self, outputs: Outputs, folder: Path, header: Header) -> Journal | None:
        """A scheduler starts a shard again by the same command, so a shard goes on unasked, if it can."""
        if not outputs.shard:
            return Journal.resume(folder, header) if outputs.resume else None
        try:
            if (outputs.resume or self._json_path or self._save_as) and any(folder.glob("*.jsonl")):
                return Journal.resume(folder, header, same_output=not outputs.resume)
        except UsageError as why:
            self.messages.append(f"this shard started anew: {str(why).removeprefix('--resume: ')}")
        return None

    def _journal(self, write: Callable[[], None]) -> None:
        try:
            write()
        except OSError:
            self._journal_whole = False  # it is still in memory, and the final save may yet work

    def _journal_folder(self) -> Path:
        """A run that saves nothing in the storage must still work when that is read-only."""
        with contextlib.suppress(OSError, UsageError):
            self._storage.root.mkdir(parents=True, exist_ok=True)
            check_writable(self._storage.root)
            return self._storage.notes
        return scratch_storage().notes

    def _replace(self, path: Path, run: Run, document: dict[str, Any], is_baseline: bool) -> Path:
        """No result is lost but to a newer one, or to `--accept`. Returns where the run went."""
        passed = run.complete and not run.gate_failed and not any(outcome.failed for outcome in run.outcomes)
        if is_baseline and not (passed and document["benchmarks"] and not run.shard):
            self.messages.append(f"{path.name} is the baseline, and only a run that passes replaces it")
            return _written(path.with_suffix(".failed.json"), document)
        if is_baseline:
            return _written(path, writer.with_other_cases(document, run, path))
        if not document["benchmarks"] and _holds_results(path, run):
            self.messages.append(f"nothing was measured, so {path.name} keeps its results")
            return _written(path.with_suffix(".failed.json"), document)
        return _written(path, document)

    def _store(self, document: dict[str, Any]) -> Path:
        path = self.journal.partial_file
        if path and path.is_file():
            return _written(path, document)
        path = self._storage.save(document, str(self._save_as))
        with contextlib.suppress(OSError):
            self.journal.note_partial_file(path)
        return path

    def _try(self, where: Path, write: Callable[[], Path]) -> bool:
        try:
            self.messages.append(f"saved: {write()}")
        except (OSError, UsageError) as error:
            self.messages.append(
                f"ERROR: could not save to {where}: {getattr(error, 'strerror', None) or error}"
            )
            return False
        return True

    def _rescue(self, document: dict[str, Any]) -> None:
        with contextlib.suppress(OSError):
            path = Path(tempfile.mkdtemp(prefix="stepbench-")) / "recovered.json"
            write_json(path, document)
            self.messages.append(f"the results are not lost: a copy is in {path}")
        if self._journal_whole and self.journal.path.exists():
            self.messages.append(
                "to recover them, fix the cause or name another --benchmark-json, and add --resume to the "
                "same command: no finished case runs again"
            )


def scratch_storage() -> Storage:
    """For the journal of a run that should leave nothing in the working folder."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        user = "user"
    return Storage(str(Path(tempfile.gettempdir()) / f"stepbench-{user}"))


def _holds_results(path: Path, new: Run) -> bool:
    """An old shard must give way to a new one, or it would be merged in its place."""
    try:
        old = None if path in STREAMS else reader.read_run(path)
    except UsageError:
        return False
    return bool(old and old.measurements and not (old.shard and new.shard))


def _written(path: Path, document: dict[str, Any]) -> Path:
    write_output(path, Kind.RUN, json_bytes(document))
    return path
