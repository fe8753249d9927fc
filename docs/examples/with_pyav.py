"""python with_pyav.py in.mp4 out.mp4. Frames stay in YUV, and keep their timestamps and tags."""

import sys

import av

from engine import Translator

with av.open(sys.argv[1]) as source, av.open(sys.argv[2], "w") as target, Translator() as engine:
    video = source.streams.video[0]
    track = target.add_stream("libx264", video.guessed_rate, time_base=video.time_base)
    track.cctx.width, track.cctx.height = video.cctx.width, video.cctx.height
    stream = engine.stream(source.decode(video), domain="smile")
    for number, frame in enumerate(stream):
        if number == 100:
            stream.update(domain="smile,blond-hair")
        target.mux(track.encode(frame))
    target.mux(track.encode())
