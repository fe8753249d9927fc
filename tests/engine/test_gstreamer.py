"""The element in real pipelines. GStreamer's loader embeds the system's Python."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.clips import ffmpeg, frames_of, needs_ffmpeg, packets_of, rgb, write_clip
from tests.helpers import smile_readings, worst

SYSTEM_PYTHON = "/usr/bin/python3"
# Where the system's Python is another than ours, .ci/run installs the engine for it here.
ITS_OWN = Path(__file__).parents[2] / ".venv-gstreamer" / "bin" / "python"
ENGINE_PYTHON = ITS_OWN if ITS_OWN.exists() else sys.executable
SWITCH = """
import gi, sys
gi.require_version("Gst", "1.0")
from gi.repository import Gst
Gst.init(None)
pipeline = Gst.parse_launch(sys.argv[1])
element, changes = pipeline.get_by_name("edit"), iter(eval(sys.argv[2]))
def change(*_):
    element.set_properties(**next(changes))
    return Gst.PadProbeReturn.OK
element.get_static_pad("sink").add_probe(Gst.PadProbeType.BUFFER, change)
pipeline.set_state(Gst.State.PLAYING)
kinds = Gst.MessageType.EOS | Gst.MessageType.ERROR | Gst.MessageType.WARNING
while (message := pipeline.get_bus().timed_pop_filtered(90 * Gst.SECOND, kinds)).type.real == 4:
    print(message.parse_warning()[0].message)
pipeline.set_state(Gst.State.NULL)
sys.exit(message.type != Gst.MessageType.EOS)
"""


def has_loader():
    version = subprocess.check_output([ENGINE_PYTHON, "-V"], text=True).split(".")[1]
    check = f"import gi, sys; sys.exit(sys.version_info.minor != {version})"
    commands = ["gst-inspect-1.0", "python"], [SYSTEM_PYTHON, "-c", check]
    return all(
        shutil.which(command[0]) and not subprocess.run(command, capture_output=True).returncode
        for command in commands
    )


pytestmark = [
    needs_ffmpeg,
    pytest.mark.skipif(not has_loader(), reason="needs GStreamer's loader, for this Python"),
]


@pytest.fixture
def launch(tmp_path, monkeypatch, tmp_path_factory):
    monkeypatch.chdir(tmp_path)
    registry = {"GST_REGISTRY": str(tmp_path_factory.getbasetemp() / "gstreamer.bin")}
    exports = subprocess.check_output([ENGINE_PYTHON, "-m", "engine.integrations.gstreamer"])
    paths = dict(word.split("=", 1) for word in shlex.split(exports.decode()) if "=" in word)
    settings = os.environ | paths | registry

    def run(*command):
        return subprocess.run(command, env=settings, capture_output=True, text=True, timeout=90)

    return run


def vp8_clip(frame):
    """GStreamer's good plugins decode it, and pad its rows."""
    write_clip("in.mp4", frame[:, :250])
    timing = "-fps_mode", "vfr", "-enc_time_base", -1
    ffmpeg("-i", "in.mp4", *timing, "-c:v", "libvpx", "-b:v", "9M", "-c:a", "libopus", "in.mkv")


def pipeline(caps):
    return (
        "filesrc location=in.mkv ! matroskademux name=in in.video_0 ! queue ! vp8dec ! videoconvert"
        f" ! video/x-raw,format={caps} ! dmit face-detector=cascade domain=smile"
        " ! videoconvert ! vp8enc deadline=1 target-bitrate=9000000 ! matroskamux name=out"
        " ! filesink location=out.mkv in.audio_0 ! queue ! out.audio_0"
    )


@pytest.mark.parametrize("caps", ["NV12", "RGB"])
def test_gst_launch_edits_a_clip_and_keeps_its_timestamps(launch, faces, frame, caps):
    vp8_clip(frame)
    run = launch("gst-launch-1.0", *pipeline(caps).split())
    assert run.returncode == 0, run.stderr
    before, after = frames_of("in.mkv"), frames_of("out.mkv")
    assert [f.time for f in after] == [f.time for f in before] and len(after) == 6
    assert (
        smile_readings(faces, rgb(after[-1]))[0] > 0.8 > smile_readings(faces, rgb(before[-1]))[0]
    )
    assert worst(rgb(after[-1])[200:].mean(axis=0), rgb(before[-1])[200:].mean(axis=0)) < 12
    assert packets_of("out.mkv", "audio")


def test_properties_change_while_it_plays(launch, frame):
    Path("in.rgb").write_bytes(6 * frame.tobytes())
    changes = [{"strength": 0}, {"strength": 1}, {"domain": "wings"}, {"domain": "black-hair"}]
    changes += [{"select": "2"}, {"strength": 0}]
    steps = (
        "filesrc location=in.rgb ! rawvideoparse format=rgb width=256 height=300 ! videoconvert"
        " ! video/x-raw,format=P010_10LE ! dmit name=edit face-detector=cascade domain=smile"
        " ! filesink location=out.raw"
    )
    run = launch(SYSTEM_PYTHON, "-c", SWITCH, steps, repr(changes))
    assert run.returncode == 0 and "unknown domain 'wings'" in run.stdout, run.stderr
    plain, smile, kept, dyed, *rest = np.frombuffer(Path("out.raw").read_bytes(), "<u2").reshape(
        6, -1
    )
    level = 256  # of 8 bits
    assert worst(smile, plain) > 50 * level < worst(dyed, smile)
    assert worst(kept, smile) < 8 * level and worst(rest, plain) == 0


def test_a_wrong_domain_stops_the_pipeline_with_its_cause(launch):
    run = launch("gst-launch-1.0", *["videotestsrc", "!", "dmit", "domain=wings", "!", "fakesink"])
    assert run.returncode and "unknown domain 'wings'" in run.stderr
