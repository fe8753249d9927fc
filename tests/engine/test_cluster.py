import json
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

from tests.clips import SMILE, frames_of, write_clip
from tests.helpers import worst


def children_of(process, marker):
    found = []
    for child in psutil.Process(process.pid).children(recursive=True):
        try:
            if child.status() != psutil.STATUS_ZOMBIE and marker in " ".join(child.cmdline()):
                found.append(child)
        except psutil.NoSuchProcess:
            continue
    return found


def test_a_job_on_ray_outlives_a_killed_worker(engine_command, faces, frame):
    Path("in/sub").mkdir(parents=True)
    for name in ("a.png", "sub/b.png"):
        Image.fromarray(frame).save(Path("in", name))
    Path("in/broken.jpg").write_bytes(b"litter")
    write_clip("in/clip.mp4", frame[::2, ::2], range(0, 6600, 33))
    command = [
        *engine_command,
        "in",
        "-o",
        "out",
        "--ray",
        "local",
        "--precision",
        "fp32",
        "--json",
    ]
    with subprocess.Popen(
        [*command, *SMILE], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        while not list(Path("out").glob(".*.mp4")):
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.005)
        # Ray's API server would query the cloud providers' metadata addresses.
        assert children_of(process, "gcs_server") and not children_of(process, "dashboard.py")
        (worker,) = children_of(process, "ray::MapWorker")
        worker.kill()
        assert not Path("out/clip.mp4").exists()
        printed, messages = process.communicate(timeout=240)
    summary = json.loads(printed)
    assert (process.returncode, summary["failed"]) == (1, 1) and "broken.jpg" in messages
    assert (summary["files"], summary["frames"], summary["faces"]) == (3, 202, 202)
    written = {path.relative_to("out").as_posix() for path in Path("out").rglob("*.*")}
    assert written == {"a.png", "sub/b.png", "clip.mp4"}
    assert len(frames_of("out/clip.mp4")) == 200
    assert (
        worst(np.asarray(Image.open("out/sub/b.png")), faces.translate(frame, domain="smile")) <= 1
    )
