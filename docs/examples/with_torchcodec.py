"""python with_torchcodec.py in.mp4 out.mp4. Tensors stay on the decoder's device until encoding."""

import sys

import av
from torchcodec.decoders import VideoDecoder

from engine import Translator

with av.open(sys.argv[1]) as source, av.open(sys.argv[2], "w") as target, Translator() as engine:
    device = "cuda" if engine.pixels == "torch" else "cpu"
    decoder = VideoDecoder(sys.argv[1], dimension_order="NHWC", device=device)
    video, times = source.streams.video[0], []
    track = target.add_stream("libx264", video.guessed_rate, time_base=video.time_base)
    track.cctx.height, track.cctx.width, _ = decoder[0].shape
    track.cctx.colorspace = av.video.reformatter.Colorspace.ITU601  # which PyAV converts RGB by
    sounds = {sound: target.add_stream_from_template(sound) for sound in source.streams.audio}
    waiting = (packet for packet in source.demux() if packet.stream in sounds and packet.size)

    def copy_sound(seconds):
        for packet in waiting:
            reached = packet.pts * packet.time_base >= seconds
            packet.stream = sounds[packet.stream]
            target.mux(packet)
            if reached:
                break

    def tensors():
        for index in range(len(decoder)):
            frame = decoder.get_frame_at(index)
            times.append(frame.pts_seconds)
            yield frame.data

    for result in engine.translations(tensors(), domain="smile"):
        frame = av.VideoFrame.from_ndarray(result.picture.cpu().numpy())
        frame.pts, frame.time_base = round(times[result.number] / video.time_base), video.time_base
        target.mux(track.encode(frame))
        copy_sound(times[result.number])
    target.mux(track.encode())
    copy_sound(float("inf"))
