"""What `tests/client/test_contract.py` leaves out."""

from pathlib import Path

import pytest

import gesa
from gesa.local.servers import free_port
from tests.support.events import action, outcome, record
from tests.support.http import serving
from tests.support.turns import NO_MODEL, control, say, turn


def test_tokens_keep_their_scopes_and_erase_only_where_that_is_allowed(tmp_path, caplog):
    Path("tokens").write_text("all-of-it\nfor-acme acme\n")
    env = {"GESA_HTTP_TOKENS_FILE": "tokens", "GESA_EMBEDDING_MODEL": NO_MODEL}
    with serving(tmp_path, **env) as (_, address):
        with pytest.raises(gesa.SettingsError, match="refused the token"):
            gesa.connect(address)
        with (
            gesa.connect(address, http_token="all-of-it") as every,
            gesa.connect(address, http_token="for-acme") as acme,
        ):
            record(every, "a")
            say(every, turn("1"), control("end", close="finalize"))
            acme.record_action(action("foreign", scope="other"))
            record(acme, "b")
            acme.record_outcome(outcome("b", False))
            assert [each.id for each in acme.export()] == ["b"] and "for the scope 'acme' alone" in caplog.text
            assert [each.reason for each in acme.rejects()] == ["conflict"] and not list(acme.lifecycle())
            assert [each.id for each in every.export(success=True, domain="OPS")] == ["a", "b"]
            assert len(list(every.lifecycle())) == 3
            assert [(each.scope, each.complete) for each in acme.evaluate(policies=["uniform"])] == [("acme", 1)]
            for change in lambda: every.forget(episode="a"), lambda: every.config.set("defaults.holdout", 1):
                with pytest.raises(gesa.SettingsError, match="GESA_HTTP_ADMIN"):
                    change()
            with pytest.raises(gesa.GesaError, match="do it where"):
                every.backup("copy")
    with (
        serving(tmp_path, **env, GESA_HTTP_ADMIN="true") as (_, address),
        gesa.connect(address, http_token="all-of-it") as every,
        gesa.connect(address, http_token="for-acme") as acme,
    ):
        assert acme.forget(episode="a").episodes == 0
        assert acme.forget(episode="b", confirm=lambda target, extent: not extent.episodes) is None
        assert acme.forget(domain="ops").episodes == every.erasures()[0].episodes == 1
        with pytest.raises(gesa.SettingsError, match="alone"):
            acme.forget(scope="other")
        Path("more.toml").write_text("timeout = 5\n[defaults]\nholdout = 1")
        assert every.config.apply("more.toml") == ["timeout"] and every.recommend("ops", ["a"]).holdout
        with pytest.raises(gesa.SettingsError, match="holdout"):
            every.config.set("defaults.holdout", 2)
        every.config.unset("defaults.holdout")
        assert [each.value for each in every.config.history()] == [1, None] and every.config.show()


def test_a_server_that_is_not_there_is_named():
    with pytest.raises(gesa.Unavailable, match="is `gesa serve` running"):
        gesa.connect(f"http://127.0.0.1:{free_port()}")
