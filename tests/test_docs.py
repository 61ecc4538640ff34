"""The docs' commands run, on tiny stand-ins for their files. tests/docs/pages.py says which."""

import importlib.util
import re
import shlex
import shutil
import uuid

import click
import pytest

from ripplekg.cli import main
from ripplekg.storage.registry import Registry
from tests.docs.pages import PAGES, ROOT, blocks_in, commands_in, to_run
from tests.docs.shell import Shell
from tests.docs.stand_ins import write_home, write_stand_ins

README, DOCS = ROOT / "README.md", ROOT / "docs"
# These go on from where the page on Kafka ends, with its worker.
AFTER_KAFKA = [DOCS / "how-to" / "retract.md"]
# These are run by the modules of tests/docs.
WALK_THROUGHS = [DOCS / "tutorial.md", DOCS / "how-to" / "icews.md"]


def name_of(path):
    return str(path.relative_to(ROOT))


@pytest.mark.parametrize("path", PAGES, ids=name_of)
def test_commands_and_links_exist(path):
    for line, _ in commands_in(path.read_text()):
        if found := re.search(r"(?:^|\| |-- )ripplekg ([^|>&]*)", line):
            words, command = shlex.split(found[1]), main
            while isinstance(command, click.Group) and words and words[0][0].isalpha():
                command = command.commands[words.pop(0)]
            context = click.Context(command)
            assert command.make_parser(context).parse_args(words)[1] == [], line
        elif found := re.match(r"python (?:-m (\S+)|(\S+\.py))", line):
            assert importlib.util.find_spec(found[1]) if found[1] else (ROOT / found[2]).exists()
        elif found := re.match(r"make (\S+)", line):
            assert f"\n{found[1]}:" in (ROOT / "Makefile").read_text()
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", path.read_text()):
        linked = path.parent / target if target else path
        assert linked.exists(), target
        headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE) if anchor else []
        slugs = [re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings]
        assert not anchor or anchor in slugs, f"{target}#{anchor}"


def test_the_readme_links_to_every_page():
    linked = {ROOT / target for target in re.findall(r"\]\(([^)#]+)", README.read_text())}
    assert set(PAGES) - linked == {README}


@pytest.fixture(scope="module")
def stand_ins(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stand-ins")
    write_stand_ins(folder)
    write_home(folder / "home")
    return folder


@pytest.mark.parametrize(
    "path",
    [one for one in PAGES if to_run(one) and one not in WALK_THROUGHS + AFTER_KAFKA],
    ids=name_of,
)
def test_a_page_runs(path, stand_ins, broker, tmp_path, monkeypatch):
    commands = to_run(path)
    if path.name == "kafka.md":
        commands += [command for later in AFTER_KAFKA for command in to_run(later)]
    shutil.copytree(stand_ins, tmp_path, dirs_exist_ok=True)
    prefix = f"docs-{uuid.uuid4().hex[:8]}"
    if any(re.match("ripplekg (train|serve)", command) for command in commands):
        shutil.rmtree(tmp_path / "home")
    swaps = {
        "ripplekg broker --port 9092 &": "true",  # the walk-through starts one
        "127.0.0.1:9092": broker,
        "--broker local": f"--broker {broker}",
        "ripplekg.events": f"{prefix}.events",
        "ripplekg.updates": f"{prefix}.updates",
        "--idle-timeout 10": "--idle-timeout 0.5",
        "--topic rejected": "--topic rejected --idle-timeout 0.1",
        "SOURCE --out DIR": "icews14 --out out",
        "--home HOME": "--home home",
    }
    cheap = {"scorer": "patterns", "forecaster": "recurrency", "partitions": 1}
    with Shell(tmp_path, monkeypatch, swaps, home="home", topic_prefix=prefix, **cheap) as shell:
        for command in commands:
            if re.match("ripplekg (produce|consume|serve|worker)", command):
                monkeypatch.setenv("RIPPLEKG_BROKER", broker)
            elif command.startswith("ripplekg replay"):
                monkeypatch.delenv("RIPPLEKG_BROKER", raising=False)
            shell.run(command.replace("VERSION", Registry(tmp_path / "home").chosen() or ""))
        if path.name == "queries.md":
            assert all(shown in shell.printed for shown in blocks_in(path, "text"))
        if path.name == "kafka.md":
            [program] = blocks_in(path, "python")
            shell.start("consumer", "-c", shell.swapped(program)).says(r"^\[")
            assert "Retracted 100 of the 100 events" in shell.printed


def test_the_examples_of_a_home_in_python(stand_ins, monkeypatch, capsys):
    """tests/questions/test_api.py runs the example of a client."""
    monkeypatch.chdir(stand_ins)
    exec("".join(blocks_in(DOCS / "reference" / "api.md", "python")[:2]), {})
    assert "add Peru Cooperate militarily China" in capsys.readouterr().out
