"""python with_opencv.py in.mp4 out.mp4. OpenCV has no sound: with_pyav.py keeps it."""

import sys

import cv2

from engine import Translator


def frames(capture):
    while (frame := capture.read()[1]) is not None:
        yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)


capture = cv2.VideoCapture(sys.argv[1])
size = int(capture.get(cv2.CAP_PROP_FRAME_WIDTH)), int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
rate = capture.get(cv2.CAP_PROP_FPS)
writer = cv2.VideoWriter(sys.argv[2], cv2.VideoWriter.fourcc(*"mp4v"), rate, size)
with Translator("faces") as translator:
    # live: each frame comes back before the next is read.
    for frame in translator.stream(frames(capture), domain="smile", live=True):
        writer.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))
writer.release()
