import ast
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

ROOT = Path(__file__).parents[1]


def imported_packages(paths):
    names = set()
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                names.add(node.module)
    return {name.split(".")[0] for name in names}


@pytest.mark.parametrize(
    ("package", "forbidden"),
    [
        ("dmit_core", {"engine", "export", "benchmarks"}),
        ("engine", {"export", "benchmarks"}),
        ("export", {"benchmarks"}),
    ],
)
def test_imports_run_one_way(package, forbidden):
    imported = imported_packages((ROOT / package).rglob("*.py"))
    assert package in imported
    assert not imported & forbidden


def test_only_the_cuda_backend_and_one_folder_of_the_engine_need_torch():
    users = [
        path for path in (ROOT / "engine").rglob("*.py") if "torch" in imported_packages([path])
    ]
    assert [path.name for path in users if path.parent.name != "pytorch"] == ["cuda.py"]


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
    assert 1e6 < sum(file.stat().st_size for file in model.iterdir()) < 10e6
