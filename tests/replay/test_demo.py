from click.testing import CliRunner

from ripplekg.cli import main


def test_the_demo_shows_certified_sets_and_says_that_they_are_synthetic(tmp_path):
    output = CliRunner().invoke(main, ["demo", "--out", tmp_path], catch_exceptions=False).output
    assert "(hop 2" in output and "given " in output and "meeting the target of 0.9" in output
    assert "synthetic" in output and "synthetic" in (tmp_path / "report.html").read_text()
