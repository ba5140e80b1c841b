"""No container runs here: the files are validated, and what they would run is run on the local stack's programs."""

import json
import os
import re
import sys
import urllib.request
from contextlib import ExitStack
from pathlib import Path
from shutil import copy, copytree

import pytest
import yaml

from gesa.local import kafka, programs, servers
from gesa.processes import Child
from tests.release.tools import ROOT, output_of, promtool
from tests.support.events import action, outcome
from tests.support.http import Http
from tests.support.waiting import until

TOKEN = "a-token-for-the-test"


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """The folder of programs that the Dockerfile's first stage makes."""
    source, target = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("image")
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    for step, words in re.findall(r"(?m)^(COPY|RUN) (.*)", (ROOT / "deploy/Dockerfile").read_text().split("FROM")[1]):
        if step == "RUN":
            output_of("sh", "-c", words.replace("/opt/gesa", str(target)), cwd=source, env=env)
            continue
        for name in words.split()[:-1]:
            assert f"!{name}" in (ROOT / ".dockerignore").read_text().split()
            (copytree if (ROOT / name).is_dir() else copy)(ROOT / name, source / name)
    assert not list(target.rglob("chdb"))
    return target / "bin"


class Relocation:
    """Moves a container's addresses to free loopback ports."""

    def __init__(self, *ports):
        self.ports = {str(port): servers.free_port() for port in ports}

    def __call__(self, text):
        text = re.sub(r"\b(kafka|redis|clickhouse)(?=:\d)|0\.0\.0\.0|(?<=//)(?=:\d)", "127.0.0.1", str(text))
        return re.sub(r"\b\d{4,5}\b", lambda port: str(self.ports.get(port[0], port[0])), text)


def answers(address):
    try:
        return urllib.request.urlopen(address, timeout=10).read()
    except OSError:
        return None


def start_gesa(running, image, name, arguments, env, move):
    """In a folder of its own, which must stay empty, as the containers' file systems are read-only."""
    Path(name).mkdir()
    command = ["env", "-C", name, str(image / "gesa"), *map(move, arguments)]
    child = Child(name, command, os.environ | {key: move(value) for key, value in env.items()}, Path(f"{name}.log"))
    running.callback(lambda: print(child.log_file.read_text()[-2000:]))
    running.callback(child.kill)


def check_it_serves(move, names):
    http = Http(move("http://127.0.0.1:8642"), TOKEN)
    http("/v1/actions", action("a"))
    http("/v1/outcomes", outcome("a"))
    until(lambda: http("/v1/queries", {"id": "q", "kind": "get", "episodeId": "a"})["status"] == "complete")
    assert not [path for name in names for path in Path(name).iterdir()]


def start_servers(running, services, move, folder):
    properties = {
        name[6:].lower().replace("_", "."): move(value) for name, value in services["kafka"]["environment"].items()
    }
    broker = kafka.start_kafka(folder / "kafka", properties | {"log.dirs": folder / "kafka/data"})
    running.callback(broker.kill)
    redis = [str(programs.redis_server()), *services["redis"]["command"][1:], "--bind", "127.0.0.1"]
    running.callback(Child("redis", [*redis, "--port", move(6379)], None, folder / "redis.log").kill)
    engine = servers.start_clickhouse(folder / "clickhouse")
    running.callback(engine.kill)
    move.ports["8123"], broker.port = engine.port, move.ports["19092"]
    for server in broker, engine:
        server.wait_until_listening()


def test_the_compose_file(image, tmp_path):
    compose = [programs.program("docker-compose"), "--file", ROOT / "docker-compose.yml", "config", "--format=json"]
    services = json.loads(output_of(*compose, env=os.environ | {"GESA_HTTP_TOKEN": TOKEN}))["services"]
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {"127.0.0.1"}
    ours = {name: service for name, service in services.items() if "build" in service}
    move = Relocation(19092, 9092, 9093, 6379, 8642)
    with ExitStack() as running:
        start_servers(running, services, move, tmp_path)
        for name in "join", "query", "conversations", "sources", "http":
            move.ports["9464"] = servers.free_port()
            start_gesa(running, image, name, ours[name]["command"], ours[name]["environment"], move)
            _, program, *arguments = map(move, ours[name]["healthcheck"]["test"])
            until(lambda: answers(re.search(r"http://[^']+", arguments[-1])[0]), what=name)  # noqa: B023
            output_of(image / program, *arguments)
            if name != "http":
                promtool("check", "metrics", input=answers(move("http://127.0.0.1:9464/metrics")).decode())
        output_of(*map(move, services["clickhouse"]["healthcheck"]["test"][1:]))
        check_it_serves(move, ours)


def test_the_kubernetes_manifests(image, stack):
    built = list(yaml.safe_load_all(output_of(programs.program("kustomize"), "build", ROOT / "deploy/kubernetes")))
    maps = {each["metadata"]["name"]: each["data"] for each in built if each["kind"] == "ConfigMap"}
    pods = {
        each["metadata"]["name"]: each["spec"]["template"]["spec"] for each in built if each["kind"] == "Deployment"
    }
    scaled = {each["spec"]["scaleTargetRef"]["name"] for each in built if each["kind"] == "ScaledObject"}
    assert scaled == pods.keys() - {"gesa-http", "gesa-sources"}
    move = Relocation(8642)
    move.ports |= {"9092": stack.kafka.port, "6379": stack.redis.port, "8123": stack.clickhouse.port}
    with ExitStack() as running:
        for name in "gesa-join", "gesa-query", "gesa-conversations", "gesa-sources", "gesa-http":
            [container], move.ports["9464"] = pods[name]["containers"], servers.free_port()
            assert container["image"] == "gesa:0.1.0" and container["resources"]["limits"]
            Path("mounted.toml").write_text(maps[pods[name]["volumes"][0]["configMap"]["name"]]["gesa.toml"])
            env = maps[container["envFrom"][0]["configMapRef"]["name"]] | {"GESA_HTTP_TOKEN": TOKEN}
            start_gesa(running, image, name, container["args"], env | {"GESA_CONFIG": "../mounted.toml"}, move)
            ports = {port["name"]: port["containerPort"] for port in container["ports"]}
            for probe in (container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness")):
                address = move(f"http://127.0.0.1:{ports[probe['port']]}{probe['path']}")
                until(lambda: answers(address), what=address)  # noqa: B023
        check_it_serves(move, pods)


def test_the_alerts_fire_and_the_dashboard_has_valid_queries():
    promtool("test", "rules", ROOT / "deploy/prometheus/alerts.test.yml")
    panels = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())["panels"]
    queries = [target["expr"].replace("$__rate_interval", "5m") for panel in panels for target in panel["targets"]]
    rules = [{"record": f"panel:{number}", "expr": query} for number, query in enumerate(queries)]
    Path("panels.yml").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    assert f"{len(queries)} rules found" in promtool("check", "rules", "panels.yml")
