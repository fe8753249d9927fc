"""Prints, for a shell to evaluate, the settings with which GStreamer finds the `dmit` element."""

import os
import shlex
import site
from pathlib import Path


def environment() -> dict[str, str]:
    """The plugin loader embeds the system's Python, which knows no virtual environment."""
    here = Path(__file__).parent
    packages = [str(here.parents[2]), *site.getsitepackages()]
    paths = {"GST_PLUGIN_PATH": [str(here)], "PYTHONPATH": packages}
    return {
        name: os.pathsep.join(filter(None, [*own, os.environ.get(name)]))
        for name, own in paths.items()
    }


if __name__ == "__main__":
    for name, value in environment().items():
        print(f"export {name}={shlex.quote(value)}")
