"""Commands that start things. They import late, so that the other commands start quickly."""

import asyncio
import os
import signal
from collections.abc import Sequence
from contextlib import ExitStack
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

import gesa
from gesa.cli.common import Data, say, settings_for
from gesa.errors import GesaError
from gesa.logs import log_as_a_service
from gesa.processes import Child, keep_running, stop_all
from gesa.settings import load_settings
from gesa.stores.disk import write_atomically


class Role(StrEnum):
    """What `gesa worker` can run."""

    JOIN = "join"
    QUERY = "query"
    CONVERSATIONS = "conversations"
    ALL = "all"


def demo(embedded: Annotated[bool, typer.Option("--embedded", help="Play it without any server.")] = False) -> None:
    """Play a simulated scenario on the local stack, narrated."""
    from gesa.demo.play import play_demo

    _interrupt_on_signals()
    play_demo(embedded=embedded)


def up(data: Data = None, workers: Annotated[bool, typer.Option(help="Run the workers too.")] = True) -> None:
    """Run Kafka, Redis, the ClickHouse engine, the workers and the HTTP server on free loopback ports."""
    from gesa.agents.launch import set_up, start_worker
    from gesa.kafka.topics import ROLES
    from gesa.local.stack import local_stack

    settings = settings_for(data)
    folder = Path(settings.data).expanduser()
    _interrupt_on_signals()
    try:
        with local_stack(folder / "stack") as stack, ExitStack() as running:
            (folder / "env").unlink(missing_ok=True)
            running.callback((folder / "env").unlink, missing_ok=True)
            env = stack.env | {"GESA_PREFIX": settings.prefix}
            set_up(load_settings({**os.environ, **env}), patience=60)
            from gesa.local.servers import free_port, start_http  # only now is their extra known to be there

            ports = {role: free_port() for role in ROLES if workers}
            children = [start_worker(role, env, f"--metrics-port={port}") for role, port in ports.items()]
            running.callback(stop_all, children)
            children.append(http := start_http(folder / "stack" / "http", env))
            http.wait_until_listening()
            env["GESA_HTTP"] = http.address
            env |= {f"GESA_{role.upper()}_METRICS": f"http://127.0.0.1:{port}" for role, port in ports.items()}
            lines = "".join(f"{name}={value}\n" for name, value in env.items())
            write_atomically(folder / "env", lines.encode())
            say(f"{lines}Ready. In another shell: set -a; . {folder / 'env'}; set +a")
            _supervise([*stack.servers, *children])
    except KeyboardInterrupt:
        say("Stopped.")


def worker(
    role: Annotated[Role, typer.Argument()] = Role.ALL,
    metrics_port: Annotated[
        int | None,
        typer.Option(min=0, max=65_000, help="For /metrics, /healthz and /readyz; `all` counts up from it."),
    ] = None,
) -> None:
    """Run workers, until interrupted."""
    settings = load_settings(metrics_port=metrics_port)
    settings.require("kafka")
    settings.require("clickhouse_url")
    log_as_a_service(settings, role)
    if role is Role.ALL:
        _run_all(settings.metrics_port)
        return
    for stop_signal in signal.SIGINT, signal.SIGTERM:  # until the worker takes them over
        signal.signal(stop_signal, lambda *_: os._exit(0))
    from gesa.agents.conversations import ConversationWorker
    from gesa.agents.join import JoinWorker
    from gesa.agents.query import QueryWorker

    {Role.JOIN: JoinWorker, Role.QUERY: QueryWorker, Role.CONVERSATIONS: ConversationWorker}[role](settings).run()


def serve(
    host: Annotated[str, typer.Option(help="Any but a loopback address needs GESA_HTTP_TOKEN.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65_535, help="0 takes a free one.")] = 8642,
    data: Data = None,
) -> None:
    """Serve the HTTP API and the dashboard, until interrupted."""
    from gesa.web import server

    settings = settings_for(data)
    log_as_a_service(settings, "http")
    if settings.kafka:
        settings.require("clickhouse_url")
    client = gesa.connect_async() if settings.kafka else gesa.open_async(data)
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        runner.run(server.serve(client, settings, host, port, lambda address: say(f"Serving on {address}")))


def _run_all(metrics_port: int) -> None:
    from gesa.agents.launch import start_worker
    from gesa.kafka.topics import ROLES

    _interrupt_on_signals()
    children = []
    try:
        for number, role in enumerate(ROLES):
            options = [f"--metrics-port={metrics_port + number}"] if metrics_port else []
            children.append(start_worker(role, {}, *options))
        _supervise(children)
    except KeyboardInterrupt:
        pass
    finally:
        stop_all(children, patience=9)


def _supervise(children: Sequence[Child]) -> None:
    raise GesaError(f"{keep_running(children).name} cannot go on; its message is above")


def _interrupt_on_signals() -> None:
    """The first signal unwinds the program. Later ones are ignored, so that the clean-up runs whole."""

    def interrupt(*_: object) -> None:
        for each in signals:
            signal.signal(each, lambda *_: None)
        raise KeyboardInterrupt

    signals = signal.SIGINT, signal.SIGTERM
    for each in signals:
        signal.signal(each, interrupt)
