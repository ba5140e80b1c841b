"""The sources' tests of Avro and Protobuf, on Apicurio Registry in place of the stand-in."""

import shutil
import subprocess
import tarfile
from types import SimpleNamespace

import pytest
from confluent_kafka.schema_registry import Schema

from gesa.local import programs
from gesa.local.servers import Server, free_port
from tests.sources import test_translator
from tests.support.serialisers import client_of

ARCHIVE = "io.apicurio:apicurio-registry-app:2.3.1.Final:tar.gz:all"


@pytest.fixture(scope="module")
def server_jar(tmp_path_factory):
    if not (maven := shutil.which("mvn")):
        pytest.skip("Maven is not on the PATH")
    folder = tmp_path_factory.mktemp("apicurio")
    copy = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy"
    subprocess.run([maven, "-B", "-q", copy, f"-Dartifact={ARCHIVE}", f"-DoutputDirectory={folder}"], check=True)
    with tarfile.open(next(folder.glob("*.tar.gz"))) as archive:
        archive.extractall(folder, filter="data")
    return next(folder.glob("*-runner.jar"))


@pytest.fixture
def registry(server_jar, tmp_path):
    port = free_port()
    options = ["-XX:TieredStopAtLevel=1", "-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"]
    server = Server("apicurio", [str(programs.java()), *options, "-jar", str(server_jar)], tmp_path, port, "")
    try:
        server.wait_until_listening()
        yield SimpleNamespace(url=f"http://127.0.0.1:{port}/apis/ccompat/v6")
    finally:
        server.stop()


def test_avro(registry):
    test_translator.test_avro_with_references_logical_types_a_key_and_a_schema_that_evolves(registry, has_guids=False)


def test_protobuf(registry):
    test_translator.test_protobuf_with_references_a_nested_message_and_values_at_their_defaults(registry)


def test_protobuf_that_it_keeps_as_text_is_a_reject_that_says_so(registry):
    text = 'syntax = "proto3";\nmessage Order { int64 order_id = 1; }'
    id = client_of(registry).register_schema("orders-value", Schema(text, "PROTOBUF"))
    settings = test_translator.settings_with(url=registry.url, format="protobuf")
    [refusal] = test_translator.translated(settings, b"\0" + id.to_bytes(4) + b"\0\x08\x11")
    assert "gives it as text" in refusal
