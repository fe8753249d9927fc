"""The baseline for video: the short script that a user would write around the exported graphs.

python -m benchmarks.plain IN OUT YUNET SEARCH_WIDTH smiles each face, and prints frames a second.
"""

import sys
import time
from typing import Any

import av
import cv2
import numpy as np
import onnx

from engine.backends.libraries import openvino_core
from engine.bundle import open_bundle
from engine.support.arrays import Array

BUNDLE = open_bundle("faces")
SIZE, SMILE = BUNDLE.manifest.size, BUNDLE.manifest.domains.index("smile")


def load(name: str) -> Any:
    graph = onnx.load(BUNDLE.folder / f"{name}.onnx")
    model = openvino_core().read_model(graph.SerializeToString())
    for value in model.inputs:
        shape = [side.get_length() if side.is_static else 1 for side in value.partial_shape]
        model.reshape({value: shape})
    # The expression graph works out positions, which need FP32.
    config = {"INFERENCE_PRECISION_HINT": "f32"} if name != "reader" else {}
    return openvino_core().compile_model(model, "CPU", config)


def smile(graphs: list[Any], picture: Array, landmarks: Array) -> None:
    assert BUNDLE.manifest.face and BUNDLE.manifest.retouch
    reader, expression = graphs
    view, aligned = BUNDLE.manifest.retouch.views["expression"], BUNDLE.manifest.face.landmarks

    def cut(places: Array, size: tuple[int, int]) -> tuple[Array, Array]:
        matrix = cv2.estimateAffinePartial2D(landmarks, places, method=cv2.LMEDS)[0]
        return cv2.warpAffine(picture, matrix, size, borderMode=cv2.BORDER_REPLICATE), matrix

    present = reader(cut(SIZE * np.array(aligned), (SIZE, SIZE))[0][None])["present"]
    image, matrix = cut(view.scale * np.subtract(aligned, (view.left, view.top)), view.size)
    amounts = np.eye(present.size, dtype=np.float32)[[SMILE]]
    edit = expression({"image": image[None], "amounts": amounts, "present": present})
    x, y = edit["flow"][0] + np.indices(image.shape[:2], np.float32)[::-1]
    warped = cv2.remap(image, x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    face = (warped + edit["tint"][0].transpose(1, 2, 0)).clip(0, 255).astype(np.uint8, "C")
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    cv2.warpAffine(face, matrix, picture.shape[1::-1], picture, flags, cv2.BORDER_TRANSPARENT)


def main(source: str, target: str, yunet: str, search_width: str) -> float:
    start, count = time.perf_counter(), 0
    graphs = [load(name) for name in ("reader", "clip_expression")]
    detector = cv2.FaceDetectorYN.create(yunet, "", (32, 32), 0.75)
    with av.open(f"file:{source}", "r") as reader, av.open(f"file:{target}", "w") as writer:
        video = reader.streams.video[0]
        track = writer.add_stream(
            "libx264", video.guessed_rate, {"preset": "veryfast", "crf": "18"}
        )
        track.cctx.width, track.cctx.height = video.cctx.width, video.cctx.height
        track.cctx.thread_type = "AUTO"
        scale = min(1, int(search_width) / video.cctx.width)
        for frame in reader.decode(video):
            picture = frame.to_ndarray(format="rgb24")
            small = cv2.cvtColor(cv2.resize(picture, None, None, scale, scale), cv2.COLOR_RGB2BGR)
            detector.setInputSize(small.shape[1::-1])
            faces = detector.detect(small)[1]
            for row in [] if faces is None else faces:
                smile(graphs, picture, row[4:14].reshape(5, 2) / scale)
            writer.mux(track.encode(av.VideoFrame.from_ndarray(picture)))
            count += 1
        writer.mux(track.encode())
    return count / (time.perf_counter() - start)


if __name__ == "__main__":
    print(main(*sys.argv[1:]))
