"""python without_the_engine.py smile.onnx yunet.onnx in.jpg out.jpg

It needs only OpenCV and ONNX Runtime, and a file from `export.onnx --single-file`.
"""

import json
import sys

import cv2
import numpy as np
import onnxruntime

onnxruntime.disable_telemetry_events()
session = onnxruntime.InferenceSession(sys.argv[1])
template = np.array(json.loads(session.get_modelmeta().custom_metadata_map["landmarks"]))
_, height, width, _ = session.get_inputs()[0].shape

picture = cv2.imread(sys.argv[3])
size, scale = picture.shape[1::-1], min(1, 640 / max(picture.shape))
small = cv2.resize(picture, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
_, faces = cv2.FaceDetectorYN.create(sys.argv[2], "", small.shape[1::-1]).detect(small)
for face in [] if faces is None else faces:
    landmarks = face[4:14].reshape(5, 2) / scale
    matrix, _ = cv2.estimateAffinePartial2D(landmarks, template, ransacReprojThreshold=width)
    crop = cv2.warpAffine(
        picture, matrix, (width, height), None, cv2.INTER_CUBIC, cv2.BORDER_REPLICATE
    )
    (edited,) = session.run(None, {"image": crop[None, :, :, ::-1].copy()})[0]
    # Only the change goes back, so that the rest of the picture is not resampled.
    change = edited[:, :, ::-1].astype(np.float32) - crop
    change = cv2.warpAffine(change, matrix, size, None, cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP)
    picture = cv2.add(picture, change, dtype=cv2.CV_8U)
cv2.imwrite(sys.argv[4], picture)
