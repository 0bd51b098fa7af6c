"""Starts a worker or a fork server in any interpreter, whether or not stepbench is installed there.

The package is loaded by path. Putting its parent on sys.path instead could expose this environment's
site-packages, and the baseline of an A/B run would then time our torch against itself.
"""

import importlib.util
import sys
from pathlib import Path


def load_package() -> None:
    package = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != package]
    spec = importlib.util.spec_from_file_location("stepbench", package / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules["stepbench"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["stepbench"])


if __name__ in ("__main__", "__mp_main__"):
    if sys.version_info < (3, 10):  # noqa: UP036 - this may be another, older interpreter
        sys.exit("stepbench needs Python 3.10 or newer")
    load_package()

if __name__ == "__main__":
    from stepbench.worker.serve import main

    main()
