from benchmarks.__main__ import main


def test_every_runner_is_timed_and_draws_the_same_picture(tiny_bundle, capsys):
    assert main(["--model", str(tiny_bundle), "--size", "32", "--batch", "2", "--rounds", "1"]) == 0
    rows = capsys.readouterr().out.splitlines()[4:]
    assert [row.split()[0] for row in rows] == ["PyTorch", *["plain"] * 2, *["Translator,"] * 3]
    for row in rows:
        milliseconds, _, _, decibels = map(float, row.split()[-4:])
        assert milliseconds > 0 and decibels > 40
