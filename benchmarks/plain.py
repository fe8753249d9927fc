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
import onnx.inliner

from engine.backends.libraries import openvino_core
from engine.bundle import open_bundle
from engine.support.arrays import Array

BUNDLE = open_bundle("faces")
SIZE, SMILE = BUNDLE.manifest.size, BUNDLE.manifest.domains.index("smile")


def load(name: str) -> Any:
    graph = onnx.inliner.inline_local_functions(onnx.load(BUNDLE.folder / f"{name}.onnx"))
    model = openvino_core().read_model(graph.SerializeToString())
    for value in model.inputs:
        shape = [side.get_length() if side.is_static else 1 for side in value.partial_shape]
        if "image" in value.names:
            shape[1:3] = SIZE, SIZE
        elif "content" in value.names:
            shape[2:] = [SIZE // BUNDLE.manifest.size_multiple] * 2
        model.reshape({value: shape})
    return openvino_core().compile_model(model, "CPU")


def smile(graphs: list[Any], picture: Array, landmarks: Array) -> None:
    assert BUNDLE.manifest.face
    aligned = SIZE * np.array(BUNDLE.manifest.face.landmarks)
    matrix = cv2.estimateAffinePartial2D(landmarks, aligned, method=cv2.LMEDS)[0]
    image = cv2.warpAffine(picture, matrix, (SIZE, SIZE), borderMode=cv2.BORDER_REPLICATE)[None]
    *encoders, generator = graphs
    present, style, content = (encoder(image)[0] for encoder in encoders)
    domain = present.copy()
    domain[0, SMILE : SMILE + 2] = 1, 0
    inputs = {"content": content, "domain": domain, "style": style, "present": present}
    face = generator(inputs | {"image": image})["frame"][0]
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    cv2.warpAffine(face, matrix, picture.shape[1::-1], picture, flags, cv2.BORDER_TRANSPARENT)


def main(source: str, target: str, yunet: str, search_width: str) -> float:
    start, count = time.perf_counter(), 0
    graphs = [load(name) for name in ("reader", "style_encoder", "content_encoder", "generator")]
    detector = cv2.FaceDetectorYN.create(yunet, "", (32, 32), 0.75)
    with av.open(f"file:{source}", "r") as reader, av.open(f"file:{target}", "w") as writer:
        video = reader.streams.video[0]
        track = writer.add_stream(
            "libx264", video.guessed_rate, {"preset": "veryfast", "crf": "18"}
        )
        track.width, track.height, track.thread_type = video.width, video.height, "AUTO"
        scale = min(1, int(search_width) / video.width)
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
