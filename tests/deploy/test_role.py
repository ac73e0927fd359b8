import os
import secrets
import subprocess

import pytest
from sqlalchemy import make_url

import equipoise
from equipoise.service.accounts import Accounts
from equipoise.service.alerts.delivery import deliver_alerts
from equipoise.service.home import init_home
from equipoise.service.nightly import run_nightly
from equipoise.service.permissions import Grant
from equipoise.service.store.backups import backup
from tests import receivers
from tests.trials import ROOT, assert_sound, design, run

psycopg = pytest.importorskip("psycopg")
webhook = receivers.webhook


def apply_role(postgres, url, password):
    command = [postgres.binaries / "psql", "--no-psqlrc", "--dbname", url, "--file", ROOT / "deploy" / "role.sql"]
    environment = os.environ | {"EQUIPOISE_APP_PASSWORD": password}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


@pytest.fixture
def app_url(postgres, postgres_url, tmp_path):
    """The script is run twice, as it is after an upgrade."""
    init_home(tmp_path / "home", database_url=postgres_url)
    password = f"it's {secrets.token_hex(8)}"
    for _ in range(2):
        done = apply_role(postgres, postgres_url, password)
        assert done.returncode == 0, done.stderr
    url = make_url(postgres_url).set(username="equipoise_app", password=password)
    return url.render_as_string(hide_password=False).replace(" ", "%20")


def test_the_role_can_do_all_of_the_daemons_work(app_url, tmp_path, webhook):
    (tmp_path / "home" / "settings.toml").write_text(f'[[alerts.unblinded]]\nwebhook = "{webhook.url}"')
    with equipoise.open_home(tmp_path / "home", database_url=app_url) as home:
        trial = home.start_trial(design())
        run(trial, 3, lambda *_: {"response": 1})
        with home.ledger.writing("uploads") as transaction:
            digest = transaction.store(b"draws")
        accounts, password = Accounts(home), secrets.token_hex(8)
        accounts.add_user(home.owner, "nurse-main", [Grant("site", trial.id, ("main",))], password=password)
        accounts.sign_out(accounts.sign_in("nurse-main", password))
        nurse = accounts.authenticate(accounts.create_token(home.owner, "nurse-main").token)
        home.trial(trial.id, nurse).randomize("P4", "main")
        assert run_nightly(home).details == []
        deliver_alerts(home)
        backup(home, tmp_path / "backup.db")
        assert (assert_sound(home, trial).decisions, home.ledger.upload(digest)) == (4, b"draws")
        assert "checkpoint" in [alert["kind"] for alert in webhook.received()]
        assert "checkpoint" not in [alert["kind"] for alert in receivers.queued(home)]


def test_the_role_lacks_the_privilege_to_alter_the_log_and_has_it_for_every_other_table(app_url):
    with psycopg.connect(app_url, autocommit=True) as connection:
        for statement in (
            "UPDATE events SET body = ''",
            "DELETE FROM events",
            "TRUNCATE events",
            "UPDATE uploads SET content = ''",
            "DELETE FROM uploads",
            "DROP TABLE events",
            "DROP TRIGGER events_no_update ON events",
            "ALTER TABLE events DISABLE TRIGGER events_no_update",
            "CREATE TRIGGER more BEFORE INSERT ON events EXECUTE FUNCTION ledger_refuse()",
            "DROP FUNCTION ledger_refuse CASCADE",
            "SET session_replication_role = replica",
            "CREATE TABLE more (seq int)",
            "CREATE TEMPORARY TABLE events (seq int)",
            "CREATE SCHEMA equipoise_app",
            "DELETE FROM alembic_version",
        ):
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                connection.execute(statement)
        lacking = connection.execute(
            "SELECT DISTINCT tablename FROM pg_tables, unnest(ARRAY['SELECT', 'INSERT', 'UPDATE', 'DELETE']) AS needed"
            " WHERE schemaname = 'public' AND NOT has_table_privilege('public.' || tablename, needed) ORDER BY 1"
        )
        assert lacking.fetchall() == [("alembic_version",), ("events",), ("uploads",)]


def test_the_role_is_not_made_without_a_password(postgres, postgres_url):
    done = apply_role(postgres, postgres_url, "")
    assert (done.returncode, "Set EQUIPOISE_APP_PASSWORD" in done.stderr) == (3, True)


def test_a_server_that_logs_everything_logs_neither_the_password_nor_a_participant(
    postgres, postgres_url, app_url, tmp_path
):
    postgres.execute(f"ALTER DATABASE {make_url(postgres_url).database} SET log_statement = 'all'")
    password = make_url(app_url).password
    assert apply_role(postgres, postgres_url, password).returncode == 0
    with equipoise.open_home(tmp_path / "home", database_url=app_url) as home:
        home.start_trial(design()).randomize("P-private", "main")
        assert not home.ledger.logs_parameters()
    logged = postgres.log.read_text()
    assert "INSERT INTO events" in logged
    assert "P-private" not in logged and password[-16:] not in logged


@pytest.mark.parametrize(
    ("powers", "setup", "refusal"),
    [
        ("CREATEROLE", "ALTER DATABASE {name} OWNER TO {name}", None),
        ("CREATEROLE", "", "could create tables"),
        ("", "ALTER DATABASE {name} OWNER TO {name}", "cannot be set"),
        (
            "CREATEROLE",
            "ALTER DATABASE {name} OWNER TO {name}; ALTER ROLE {name} SET log_statement = 'mod'",
            "would log",
        ),
    ],
)
def test_an_owner_who_is_no_superuser_gets_a_safe_role_or_a_refusal(
    postgres, postgres_url, tmp_path, powers, setup, refusal
):
    name, password = make_url(postgres_url).database, secrets.token_hex(8)
    with psycopg.connect(postgres_url, autocommit=True) as superuser:
        if not superuser.execute("SELECT to_regrole('equipoise_app')").fetchone()[0]:
            superuser.execute("CREATE ROLE equipoise_app")
        superuser.execute(
            f"CREATE ROLE {name} LOGIN {powers} PASSWORD 'owner'; GRANT CREATE ON SCHEMA public TO {name}"
        )
        superuser.execute(f"GRANT equipoise_app TO {name} WITH ADMIN OPTION; {setup.format(name=name)}")
    url = make_url(postgres_url).set(username=name, password="owner").render_as_string(hide_password=False)
    init_home(tmp_path / "home", database_url=url)
    done = apply_role(postgres, url, password)
    assert (done.returncode, (refusal or "") in done.stderr) == (3 if refusal else 0, True), done.stderr
    assert password not in postgres.log.read_text() + done.stderr
