"""Makes real baseline builds, and looks into them."""

import os
import subprocess

from stepbench.launch.builds import names

BUILD = "def build(case): ...\n"


def make(text, command=None):
    return names.parse(text, command).make(print)


def output(python, code, **variables):
    done = subprocess.run([python, "-c", code], env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def snapshot(folder):
    return {
        path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()
    }
