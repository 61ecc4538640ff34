import json
import re

import pytest

from ripplekg.api import Home
from ripplekg.streams.kafka.broker import free_ports
from tests.docs.pages import ROOT, blocks_in, to_run
from tests.docs.shell import Shell
from tests.streams.harness import until

TUTORIAL = ROOT / "docs" / "tutorial.md"


def without_figures(text):
    return re.sub(r"\d\.\d\d", "", text)


@pytest.mark.broker
@pytest.mark.trains
def test_the_tutorial_catches_both_oversights(tmp_path, monkeypatch):
    [port] = free_ports(0)
    with Shell(tmp_path, monkeypatch, {"9092": str(port)}) as shell:
        *commands, last = to_run(TUTORIAL)
        for command in commands:
            shell.run(command)
        [event] = blocks_in(TUTORIAL, "json")
        assert event in (tmp_path / "out" / "demo" / "synthetic.jsonl").read_text()
        assert "is not certified" in shell.printed
        for page in (TUTORIAL, ROOT / "README.md"):
            for shown in blocks_in(page, "text"):
                assert without_figures(shown) in without_figures(shell.printed)

        until(lambda: Home("ripplekg-home").forgotten(), what="the transaction to end")
        shell.printed = ""
        shell.run(last)
        listed = [json.loads(line) for line in shell.printed.splitlines()]
        rights = {one["object"] for one in listed if one["relation"] == "has access to"}
        assert rights >= {"Team Auk tracker", "Team Egret tracker", "Team Egret wiki"}
