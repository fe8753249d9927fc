"""Where the engine keeps what it can fetch or build again."""

import os
from pathlib import Path


def cache_path(*parts: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dmit", *parts)
