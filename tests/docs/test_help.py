import re

from click.testing import CliRunner

from ripplekg.cli import main


def test_help_lists_each_command_in_one_group():
    shown = CliRunner().invoke(main, ["--help"]).output
    listed = re.findall(r"^  ([a-z]+)  ", shown, re.MULTILINE)
    assert sorted(listed) == sorted(main.commands), "see GROUPS in ripplekg/cli/__init__.py"
