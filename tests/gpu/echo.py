"""The executor on the real pycuda driver, with a CUDA graph that hands the picture back."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

from engine.backends.gpu.executor import Executor
from engine.backends.libcuda import CudaGraph
from engine.backends.tensorrt.pycuda_driver import PycudaDriver
from engine.bundle.signature import Signature
from engine.bundle.tasks import Task


class Echo:
    def __init__(self, driver, source, target):
        stream, copy = driver.stream(), (target.buffer, source.buffer, source.layout.nbytes)
        self._graph = CudaGraph(lambda _: driver.copy(*copy, stream), driver.handle(stream))

    def launch(self, stream):
        self._graph.launch(stream.handle)

    def close(self):
        self._graph.close()


class EchoCompiler:
    def compile(self, task, inputs, outputs):
        return Echo(PycudaDriver(), inputs["image"], outputs["frame"])

    def close(self):
        pass


def check_echo(bundle):
    def echoes(seed):
        count = 1 + seed % 5
        image = np.random.default_rng(seed).integers(0, 256, (count, 1080, 1920, 3), np.uint8)
        vectors = {"domain": np.zeros((count, 2)), "style": np.zeros((count, 8))}
        return (executor.run(Task.FRAME, {"image": image} | vectors)["frame"] == image).all()

    executor = Executor(PycudaDriver(), EchoCompiler(), {Task.FRAME: Signature(bundle, Task.FRAME)})
    try:
        with ThreadPoolExecutor(4) as threads:
            assert all(threads.map(echoes, range(20)))
    finally:
        executor.close()
