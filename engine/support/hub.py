"""The engine's only use of the network: fetching one known file from the model hub."""

import hashlib
import logging
import os
from http.client import HTTPException
from pathlib import Path

from engine.errors import EngineError, one_line
from engine.support.atomic import atomic_output
from engine.support.cache import cache_path, sha256_of

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 3
MAX_BYTES = 1 << 27


class DownloadError(EngineError):
    pass


def fetch(repository: str, name: str, sha256: str, *, folder: str = "") -> Path:
    """The cached file, downloaded first if need be.

    A plain request, because the hub's own client also reports on the machine it runs on.
    """
    path = cache_path(folder, name)
    if path.is_file() and sha256_of(path) == sha256:
        return path
    if os.environ.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on"):
        raise DownloadError("HF_HUB_OFFLINE is set")
    from urllib.request import urlopen

    hub = os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")
    log.info("downloading %s from %s/%s", name, hub, repository)
    try:
        with urlopen(f"{hub}/{repository}/resolve/main/{name}", timeout=TIMEOUT_SECONDS) as reply:
            content = reply.read(MAX_BYTES)
        if hashlib.sha256(content).hexdigest() != sha256:
            raise DownloadError("the download has the wrong checksum")
        with atomic_output(path) as partial:
            partial.write_bytes(content)
    except (OSError, HTTPException) as error:
        raise DownloadError(one_line(error)) from error
    return path
