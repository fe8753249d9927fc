import os
import subprocess
import sys
import zipfile
from pathlib import Path

from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[1]


def test_importing_the_engine_loads_no_heavy_library():
    code = "import sys, engine.cli.job; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert "engine.translator" in loaded
    assert not {"torch", "onnx", "openvino", "onnxruntime", "tensorrt", "av"} & set(loaded)
    assert not {"triton", "pycuda", "tensorrt_rtx"} & set(loaded)


def test_the_command_line_is_parsed_before_any_library_loads():
    code = "import sys, engine.run; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True).split()
    assert "engine.cli.arguments" in loaded
    assert not {"numpy", "cv2", "PIL"} & set(loaded)


def test_the_gpu_suite_and_the_trainer_import_on_a_stock_pytorch_image():
    missing = ["av", "openvino", "pillow_heif", "tokenizers", "transformers"]
    code = f"import sys; sys.modules.update(dict.fromkeys({missing}))\n"
    code += "import benchmarks.gpu.__main__, dmit_core.train, export.bundle\n"
    code += "import engine.backends.cuda.backend"
    subprocess.run([sys.executable, "-c", code], cwd=ROOT, check=True)


def test_the_wheel_runs_outside_the_checkout_without_torch(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    for blocked in ("torch", "onnxruntime", "safetensors"):
        (tmp_path / "site" / f"{blocked}.py").write_text("raise SystemExit('not in the base')")
    command = [sys.executable, "-m", "engine.run", "--domain", "smile"]
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "translated" / "before-after-smile.png").is_file()
    model = tmp_path / "site" / "engine" / "models" / "faces"
    assert 1e6 < sum(file.stat().st_size for file in model.iterdir()) < 32e6
