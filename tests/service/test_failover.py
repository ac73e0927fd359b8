"""A real PostgreSQL server goes back to an older copy of its data, stands by, and is promoted."""

import shutil
import subprocess

import pytest

import equipoise
from equipoise.errors import CannotRandomize, Conflict, Unavailable
from tests.databases import PostgresServer
from tests.trials import csv, design, facts


def test_a_standby_unblinds_and_after_the_failover_a_node_that_wrote_nothing_halts(postgres, tmp_path, monkeypatch):
    monkeypatch.setattr("equipoise.service.alerts.delivery.send_directly", lambda *_: None)
    with PostgresServer() as server:
        url, data, replica = server.new_database(), server.folder / "data", server.folder / "replica"
        with equipoise.open_home(tmp_path / "one", database_url=url) as one:
            trial = one.start_trial(design(masking="kit"))
            trial.import_kits(csv(("code", "arm", "site"), *((f"K{i}", "AB"[i % 2], "main") for i in range(12))))
            kit = trial.randomize("P1", "main").kit
            server.halt()
            subprocess.run(["cp", "-a", data, replica], check=True)
            server.start()
        with equipoise.open_home(tmp_path / "one", database_url=url) as one:
            one.trial(trial.id).randomize("lost", "main")
        server.halt()
        shutil.rmtree(data)
        replica.rename(data)
        (data / "standby.signal").touch()
        server.start()

        (tmp_path / "two").mkdir()
        shutil.copy(tmp_path / "one" / "key", tmp_path / "two")
        with equipoise.open_home(tmp_path / "two", database_url=url) as two:
            second = two.trial(trial.id)
            answer = second.unblind("P1", "Anaphylaxis")
            assert (answer.arm, answer.logged) == ("AB"[int(kit[1:]) % 2], False)
            with pytest.raises(Unavailable):
                two.check_writable()

            server.execute("SELECT pg_promote()")
            with pytest.raises(CannotRandomize, match="failed over"):
                second.randomize("P2", "main")
            with pytest.raises(Conflict, match="halted"):
                second.replace_kit("P1", "Dropped")
            assert "restored" in second.look_up("P1").warning
            assert len(facts(two, second, "ParticipantUnblinded")) == len(facts(two, second, "TrialHalted")) == 1
            second.recover("unknown", "Failover")
            assert second.overview().halted is None
