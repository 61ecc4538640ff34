"""What the deployment files say of RippleKG is true. scripts/check-deploy.sh checks their form."""

import re
import subprocess
from pathlib import Path

import pytest
import yaml

from ripplekg.cli import main
from ripplekg.settings import Settings

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
COMPOSE = yaml.safe_load((DEPLOY / "compose.yml").read_text())["services"]


def test_every_variable_is_a_setting():
    text = "".join(file.read_text() for file in DEPLOY.rglob("*") if file.is_file())
    names = {name.lower() for name in re.findall(r"RIPPLEKG_(\w+)", text)}
    assert "broker" in names and names <= set(Settings.__struct_fields__)


@pytest.mark.parametrize("role", ["worker", "trainer"])
def test_commands_ports_and_probes_are_those_of_the_program(role):
    pod = yaml.safe_load((DEPLOY / "kubernetes" / f"{role}.yml").read_text())["spec"]["template"]
    [container] = pod["spec"]["containers"]
    assert container["args"] == COMPOSE[role]["command"] == [main.commands[role].name]
    assert container["ports"][0]["containerPort"] == Settings().http_port
    assert f":{Settings().http_port}/readyz" in COMPOSE[role]["healthcheck"]["test"][-1]


@pytest.mark.parametrize("role", ["worker", "trainer"])
def test_the_home_is_given_to_the_pods_user_and_they_wait_for_that(role, tmp_path):
    job, pod = (
        yaml.safe_load((DEPLOY / "kubernetes" / f"{name}.yml").read_text())["spec"]["template"]
        for name in ("own-home", role)
    )
    [owner], [waiter] = job["spec"]["containers"], pod["spec"]["initContainers"]
    user = pod["spec"]["securityContext"]
    assert owner["command"] == ["chown", f"{user['runAsUser']}:{user['runAsGroup']}", "/data/home"]
    assert owner["volumeMounts"] == waiter["volumeMounts"]
    assert job["spec"]["volumes"][0] in pod["spec"]["volumes"]

    home = tmp_path / "home"
    command = [word.replace("/data/home", str(home)) for word in waiter["command"]]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as waiting:
        said = waiting.stdout.readline()
        home.mkdir()
    assert "cannot write" in said and waiting.returncode == 0


def test_compose_publishes_on_loopback_and_mounts_files_that_exist():
    for service in COMPOSE.values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
        sources = [volume.partition(":")[0] for volume in service["volumes"]]
        assert all((DEPLOY / source).exists() for source in sources if source.startswith("."))


@pytest.mark.parametrize("name", ["Dockerfile", "Dockerfile.gpu"])
def test_an_image_drops_root_and_gets_the_files_that_it_copies(name):
    text = (DEPLOY / name).read_text()
    assert re.findall(r"^USER (.*)", text, re.MULTILINE) == ["10001:10001"]
    allowed = (ROOT / ".dockerignore").read_text().split()
    for sources in re.findall(r"^COPY (.*) \S+$", text, re.MULTILINE):
        assert all((ROOT / one).exists() and f"!{one}" in allowed for one in sources.split())
