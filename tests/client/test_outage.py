"""What a client says while a server is away."""

import logging

import pytest

import gesa
from gesa.local.kafka import start_kafka
from tests.support.events import action
from tests.support.gateway import gateway
from tests.support.http import serving
from tests.support.waiting import until


def said(caplog):
    return [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]


@pytest.mark.usefixtures("stack")  # skips where there is no Kafka to run
def test_a_kafka_outage_is_one_line_and_so_is_its_end(tmp_path, caplog):
    caplog.set_level(logging.WARNING, "aiokafka")  # a command that ran in this process has silenced it
    (tmp_path / "kafka").mkdir()
    kafka = start_kafka(tmp_path / "kafka")
    try:
        kafka.wait_until_listening()
        with gesa.connect(kafka.address, timeout=2) as client:
            with pytest.raises(gesa.TimedOut):
                client.get("opens the mailbox")
            caplog.clear()
            kafka.kill()
            until(lambda: said(caplog))
            client.record_action(action("a"))
            with pytest.raises(gesa.Unavailable):
                client.flush()
            logging.getLogger("aiokafka").error("the program's own")
            kafka.start()
            until(lambda: len(said(caplog)) > 2)
            client.flush()
        began, own, ended = said(caplog)
        assert kafka.address in began and own == "the program's own" and "again" in ended
    finally:
        kafka.kill()


def test_so_is_an_outage_of_the_http_server(tmp_path, caplog):
    with serving(tmp_path) as (_, address), gateway(address) as proxy, gesa.connect(proxy.address) as client:
        tries = []
        proxy.intercept = lambda body: tries.append(body) or (502, b"<html>Bad gateway</html>")
        client.record_action(action("a"))
        until(lambda: len(tries) > 2)
        proxy.intercept = lambda body: None
        until(lambda: len(said(caplog)) > 1)
        began, ended = said(caplog)
        assert "502" in began and "again" in ended and client.status().pending == 1
