"""Servers that allow each user only what docs/operations.md lists, take tokens, and cap their requests."""

import base64
import json
import os
import re
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AclBinding, AdminClient, NewTopic

import gesa
from gesa.agents.launch import set_up
from gesa.kafka.topics import Topics
from gesa.local.kafka import start_kafka
from gesa.local.servers import Server, free_port
from gesa.settings import load_settings
from tests.support.events import action, outcome
from tests.support.forked import Forked
from tests.support.waiting import until

MANUAL = (Path(__file__).parents[2] / "docs/operations.md").read_text().partition("## The least rights")[2]
ROWS = [[cell.strip() for cell in line.split("|")[1:-1]] for line in MANUAL.splitlines() if line.startswith("| ")]
ACLS = {user: [re.findall(r"`(.+?)`", cell) for cell in cells] for user, *cells in ROWS if len(cells) == 4}
GRANTS = {users.split(",")[0]: re.findall(r"`(.+?)`", cells[0]) for users, *cells in ROWS if len(cells) == 1}
SOURCE = '[[sources]]\ntopic = "gesa.shop"\nkind = "outcome"\nfields = { episodeId = "visit", reward = "total" }\n'
LOGINS = "org.apache.kafka.common.security"


def token_for(user, seconds=600):
    claims = {"sub": user, "iat": time.time() - 900, "exp": time.time() + seconds}
    parts = (
        base64.urlsafe_b64encode(json.dumps(each).encode()).decode().rstrip("=") for each in ({"alg": "none"}, claims)
    )
    return ".".join(parts) + "."


class Issuer(BaseHTTPRequestHandler):
    def do_POST(self):
        form = self.rfile.read(int(self.headers["Content-Length"]))
        user, secret = base64.b64decode(self.headers["Authorization"][6:]).decode().split(":")
        is_granted = (form, secret) == (b"grant_type=client_credentials&scope=kafka", "open+sesame")
        self.send_response(200 if is_granted else 401)
        self.end_headers()
        reply = {"access_token": token_for(user), "expires_in": 600} if is_granted else {"error": "invalid_client"}
        self.wfile.write(json.dumps(reply).encode())


@contextmanager
def engine(folder, grants):
    """The engine has one user, so it is started anew for each set of grants."""
    queries = "".join(f"<query>GRANT {each}</query>" for each in grants)
    user = f"<password/><networks><ip>::/0</ip></networks><profile>default</profile><grants>{queries}</grants>"
    (users := folder / "users.xml").write_text(
        f"<clickhouse><profiles><default/></profiles><users><default>{user}</default></users></clickhouse>"
    )
    (config := folder / "config.xml").write_text(f"<clickhouse><users_config>{users}</users_config></clickhouse>")
    port = free_port()
    command = [sys.executable, "-m", "gesa.local.front", f"{folder}/data?config-file={config}", str(port)]
    server = Server("clickhouse", command, folder, port, f"http://127.0.0.1:{port}")
    try:
        server.wait_until_listening()
        yield server.address
    finally:
        server.kill()


def allow(admin, user, reads=(), writes=(), describes=(), groups=()):
    wanted = [
        ("TOPIC", "READ", reads),
        ("TOPIC", "WRITE", writes),
        ("TOPIC", "DESCRIBE", describes),
        ("GROUP", "READ", groups),
    ]
    bindings = [
        AclBinding(kind, f"gesa.{name}", "LITERAL", f"User:{user}", "*", operation, "ALLOW")
        for kind, operation, names in wanted
        for name in names
    ]
    for made in admin.create_acls(bindings).values():
        made.result()


@pytest.fixture(scope="module")
def managed(stack, tmp_path_factory):
    """The open address, and the settings of a user without the name."""
    port, issuer = free_port(), ThreadingHTTPServer(("127.0.0.1", 0), Issuer)
    settings = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "sasl.enabled.mechanisms": "OAUTHBEARER",
        "listener.name.sasl_plaintext.oauthbearer.sasl.jaas.config": f"{LOGINS}.oauthbearer.OAuthBearerLoginModule "
        'required unsecuredLoginStringClaim_sub="broker";',
        "socket.request.max.bytes": 1_000_000,
        "group.min.session.timeout.ms": 6000,
    }
    with ExitStack() as running:
        kafka = start_kafka(tmp_path_factory.mktemp("kafka"), settings, {"SASL_PLAINTEXT": port})
        running.callback(kafka.kill)
        threading.Thread(target=issuer.serve_forever, daemon=True).start()
        running.callback(issuer.shutdown)
        kafka.wait_until_listening()
        admin = AdminClient({"bootstrap.servers": kafka.address, "log_level": 0})
        names = [*Topics("gesa").all(), "gesa.answers.mailboxes", "gesa.shop"]
        for made in admin.create_topics([NewTopic(name, 2) for name in names], request_timeout=90).values():
            made.result()
        for user in ACLS.keys() - {"User"}:
            allow(admin, user, *ACLS[user])
        allow(admin, "sources", ["shop"])
        allow(admin, "groupless", *ACLS["join"][:3])
        yield (
            kafka.address,
            {
                "kafka": f"127.0.0.1:{port}",
                "kafka_security_protocol": "SASL_PLAINTEXT",
                "kafka_sasl_mechanism": "OAUTHBEARER",
                "kafka_oauth_url": f"http://127.0.0.1:{issuer.server_port}/token",
                "kafka_oauth_scope": "kafka",
                "kafka_password": "open sesame",
                "kafka_max_request_bytes": 1_000_000,
            },
        )


def start(running, role, settings):
    env = os.environ | {f"GESA_{name.upper()}": str(value) for name, value in settings.items()}
    log = Path(f"{role}-{settings['kafka_username']}-{len(settings)}.log").resolve()
    worker = Forked(role, [sys.executable, "-m", "gesa", "worker", role], env, log)
    running.callback(lambda: worker.kill() or print(log.read_text()[-1500:]))
    return worker


def check_lasting_refusals_end_the_worker(running, login):
    groupless = start(running, "join", login | {"kafka_username": "groupless"})
    hasty = start(running, "join", login | {"kafka_username": "join", "session_timeout": 2})
    blind = start(running, "query", login | {"kafka_username": "producer"})
    for worker, remedy in (
        (groupless, "the consumer group; give"),
        (hasty, "group.min.session"),
        (blind, "gesa.queries"),
    ):
        until(lambda worker=worker: not worker.running)
        assert worker.process.returncode == 2 and remedy in worker.last_words()


def check_wrong_logins_are_named(login):
    with pytest.raises(gesa.SettingsError, match="invalid_client"):
        gesa.connect(**login | {"kafka_username": "producer", "kafka_password": "wrong"})
    hooked = login | {"kafka_oauth_url": None, "kafka_password": None}
    with pytest.raises(gesa.SettingsError, match="refused the OAuth token"):
        gesa.connect(**hooked, kafka_token_provider=lambda: token_for("producer", -600))
    with pytest.raises(gesa.SettingsError, match="cannot load kafka_token_provider"):
        gesa.connect(**hooked, kafka_token_provider="no.such:function")


@pytest.mark.slow
def test_every_role_works_with_the_least_rights(managed, tmp_path):
    open_address, login = managed
    check_wrong_logins_are_named(login)
    (tmp_path / "sources.toml").write_text(SOURCE)
    with engine(tmp_path, GRANTS["migrate"]) as clickhouse:
        set_up(load_settings(kafka=open_address, clickhouse_url=clickhouse))
    with engine(tmp_path, GRANTS["workers"]) as clickhouse, ExitStack() as running:
        worker = login | {"clickhouse_url": clickhouse, "batch_interval": 0.1}
        check_lasting_refusals_end_the_worker(running, worker)
        workers = [
            start(running, role, worker | {"kafka_username": role}) for role in ("join", "query", "conversations")
        ]
        workers.append(
            start(running, "sources", worker | {"kafka_username": "sources", "config": tmp_path / "sources.toml"})
        )

        hook = {"kafka_oauth_url": None, "kafka_password": None}
        with gesa.connect(
            **login | hook, kafka_token_provider=lambda: (token_for("producer"), 1000 * time.time())
        ) as writer:
            for number in range(30):  # more for each partition than one request may hold
                writer.record_action(action(str(number), sessionId="x" * 200_000))
                writer.record_outcome(outcome(str(number)))
            writer.record_action(action("visit"))
            with pytest.raises(gesa.SettingsError, match=r"lacks gesa\.turns, or hides"):
                writer.record_turn({"id": "1", "conversationId": "c", "role": "user"})
            with pytest.raises(gesa.Refused, match="bytes"):
                writer.record_action(action("huge", sessionId="x" * 2_000_000))
        shop = Producer({"bootstrap.servers": open_address})
        shop.produce("gesa.shop", json.dumps({"visit": "visit", "total": 3}))
        for event in {"id": "1", "role": "system"}, {"id": "2", "close": "finalize", "outcome": {"reward": 1}}:
            shop.produce("gesa.turns", json.dumps(event | {"conversationId": "c"}), "c")
        assert shop.flush(60) == 0

        admin = running.enter_context(gesa.connect(open_address, clickhouse_url=clickhouse))
        until(lambda: admin.status().complete == 32)
        asker = running.enter_context(gesa.connect(**login, kafka_username="asker"))
        assert asker.get("visit").episode.outcome.reward == 3 and asker.recommend("ops").strategy.type == "restart"
        assert admin.forget(episode="visit").episodes == 1
        assert all(each.running and "waiting" not in each.log_file.read_text() for each in workers)
    with (
        engine(tmp_path, GRANTS["status"]) as clickhouse,
        gesa.connect(open_address, clickhouse_url=clickhouse) as reader,
    ):
        assert len(list(reader.export())) == reader.status().complete == 31 and reader.evaluate("ops")
        reader.backup(tmp_path / "backup")
        with pytest.raises(gesa.StoreError, match="Not enough privileges"):
            reader.config.set("defaults.holdout", 0.1)
