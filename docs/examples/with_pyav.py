"""python with_pyav.py in.mp4 out.mp4. Frames stay in YUV with their timestamps; sound is copied."""

import sys

import av

from engine import Translator


def frames(source, video, target, sounds):
    for packet in source.demux(video, *sounds):
        if packet.stream is video:
            yield from packet.decode()
        elif packet.size:
            packet.stream = sounds[packet.stream]
            target.mux(packet)


with av.open(sys.argv[1]) as source, av.open(sys.argv[2], "w") as target, Translator() as engine:
    video = source.streams.video[0]
    track = target.add_stream("libx264", video.guessed_rate, time_base=video.time_base)
    track.cctx.width, track.cctx.height = video.cctx.width, video.cctx.height
    sounds = {sound: target.add_stream_from_template(sound) for sound in source.streams.audio}
    stream = engine.stream(frames(source, video, target, sounds), domain="smile")
    for number, frame in enumerate(stream):
        if number == 100:
            stream.update(domain="smile,blond-hair")
        target.mux(track.encode(frame))
    target.mux(track.encode())
