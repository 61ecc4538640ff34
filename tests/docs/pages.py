"""The commands that the docs give, and which of them cannot be run in a test."""

import re
import shlex
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")), ROOT / "deploy" / "README.md"]

# A page gives its own reason by `<!-- not run: REASON -->` directly above a block.
NOT_RUN = {
    r"make ": "it installs packages, and then runs the demo, the tests or the fault run",
    r"docker |kubectl ": "it needs Docker or a cluster; tests/deploy checks their files",
    r".* --provider cuda": "it needs a GPU",
}
# Other commands inside a sentence name a server, a benchmark or a step of the build. Those have
# tests of their own, on small data.
RUN_INLINE = (
    r"ripplekg (models \w+|snapshot|patterns$|consume --topic|evaluate forecast SOURCE --out DIR$)"
    r"|python (benchmarks/lifetimes.py|-m benchmarks.calibration) "
)

_BLOCK = re.compile(r"(?:<!-- not run: (.+?) -->\s+)?^```(\w*)\n((?s:.*?))^```", re.MULTILINE)


class Command(NamedTuple):
    text: str
    is_run: bool


def blocks_in(page, language):
    return [block[3] for block in _BLOCK.finditer(page.read_text()) if block[2] == language]


def commands_in(text):
    """Those of the shell blocks, and then those inside sentences."""
    for reason, language, block in _BLOCK.findall(text):
        for command in _commands_of(block) if language == "sh" else ():
            is_excused = reason or any(re.match(start, command) for start in NOT_RUN)
            yield Command(command, not is_excused)
    spans = (" ".join(span.split()) for span in _BLOCK.sub("", text).split("`")[1::2])
    for span in dict.fromkeys(spans):
        if re.match(r"(ripplekg|python|make) [a-z-]", span):
            yield Command(span, bool(re.match(RUN_INLINE, span)))


def to_run(path):
    return [command.text for command in commands_in(path.read_text()) if command.is_run]


def _commands_of(block):
    command = ""
    for line in block.replace("\\\n", "").splitlines():
        command += re.sub(r"(^|\s+)# .*", "", line) + "\n"
        try:
            words = shlex.split(command)
        except ValueError:  # a quote is still open
            continue
        if words[-1:] != ["|"]:
            yield from [command.strip().removeprefix("time ")] if words else []
            command = ""
