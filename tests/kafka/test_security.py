import os
import sys
from urllib.parse import quote

import pytest

import gesa
from gesa.admin.doctor import examine
from gesa.agents.launch import set_up
from gesa.processes import Child
from gesa.settings import load_settings
from tests.support.events import record
from tests.support.secured import PASSWORD, USER, secured_servers
from tests.support.waiting import until


def failures(env, **changes):
    return " | ".join(each.text for each in examine(load_settings(env, **changes)) if each.level == "FAIL")


@pytest.mark.slow
def test_every_connection_takes_tls_and_a_password_and_shows_neither(stack, tmp_path, monkeypatch):
    with secured_servers(tmp_path, stack.clickhouse) as env:
        env |= {"GESA_PREFIX": "secured", "GESA_PARTITIONS": "2", "GESA_LOG_LEVEL": "debug"}
        with pytest.raises(gesa.SettingsError, match=r"lacks secured\.actions.*create_topics is off"):
            set_up(load_settings(env, create_topics=False), patience=60)
        assert "secured.actions is missing" in failures(env)
        with pytest.raises(gesa.SettingsError, match="InvalidReplicationFactor"):
            set_up(load_settings(env, replication_factor=2))
        set_up(load_settings(env, replication_factor=1))

        env["GESA_CREATE_TOPICS"] = "false"
        workers = [
            Child(
                role,
                [sys.executable, "-m", "gesa", "worker", role],
                os.environ | env | {"GESA_KAFKA_SASL_MECHANISM": mechanism},
                tmp_path / f"{role}.log",
            )
            for role, mechanism in [("join", "SCRAM-SHA-512"), ("query", "SCRAM-SHA-256")]
        ]
        try:
            for name, value in env.items():
                monkeypatch.setenv(name, value)
            with gesa.connect(timeout=90) as client:
                record(client, "a")
                until(lambda: client.retrieve("ops").matches)
        finally:
            for worker in workers:
                worker.kill()
        assert failures(env) == ""

        wrong = dict.fromkeys(["kafka_password", "redis_password", "clickhouse_password"], "not-the-one")
        refusals = failures(env, **wrong)
        for variable in "GESA_KAFKA_PASSWORD", "GESA_REDIS_PASSWORD", "GESA_CLICKHOUSE_USERNAME":
            assert variable in refusals
        assert "refused the user" in failures(env, kafka_password="wrong", kafka_sasl_mechanism="SCRAM-SHA-256")
        distrust = failures({name: value for name, value in env.items() if "CA_FILE" not in name})
        assert distrust.count("is not trusted") == 2
        assert "certificate verify failed" in distrust

        in_url = env["GESA_CLICKHOUSE_URL"].replace("//", f"//{USER}:{quote(PASSWORD, safe='')}@")
        rest = {name: value for name, value in env.items() if "CLICKHOUSE_PASSWORD" not in name}
        assert failures(rest, clickhouse_url=in_url) == ""
        unescaped = failures(rest, clickhouse_url=in_url.replace(quote(PASSWORD, safe=""), PASSWORD))
        assert "not of the form" in unescaped
        logs = [worker.log_file.read_text() for worker in workers]
        shown = "".join([refusals, distrust, unescaped, repr(load_settings(env, clickhouse_url=in_url)), *logs])
        assert "sesame" not in shown
        assert "not-the-one" not in shown
