import subprocess
import sys

from benchmarks.__main__ import main


def test_every_runner_is_timed_and_draws_the_same_picture(tiny_bundle, capsys):
    assert main(["--model", str(tiny_bundle), "--size", "32", "--batch", "2", "--rounds", "1"]) == 0
    rows = capsys.readouterr().out.splitlines()[4:]
    assert [row.split()[0] for row in rows] == ["PyTorch", *["plain"] * 2, *["Translator,"] * 3]
    for row in rows:
        milliseconds, _, _, decibels = map(float, row.split()[-4:])
        assert milliseconds > 0 and decibels > 40


def test_an_editing_model_with_no_reader_is_timed(capsys):
    assert main(["--model", "seasons", "--size", "32", "--rounds", "1"]) == 0
    (exact,) = (row for row in capsys.readouterr().out.splitlines() if "fp32, style given" in row)
    assert float(exact.split()[-1]) > 60


def test_the_base_install_is_told_what_the_baselines_need():
    code = "import runpy, sys; sys.modules['torch'] = None\n"
    code += "runpy.run_module('benchmarks', {}, '__main__')"
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    message = "error: the baselines need torch: pip install '.[train,onnxruntime]'\n"
    assert (result.returncode, result.stderr) == (1, message)
