-- The role that the daemon connects as. It can add to the log, and can neither change it nor touch its triggers.
-- Run this with psql 15 or newer, as the tables' owner, after `equipoise init` and after each `equipoise db upgrade`:
--
--     EQUIPOISE_APP_PASSWORD=... psql --dbname equipoise --file role.sql
--
-- To create the role and set its password, the owner needs CREATEROLE. If any step fails, nothing is changed.

\set ON_ERROR_STOP on

BEGIN;

-- The password travels as data and never in a statement, because the server may log statements.
CREATE UNLOGGED TABLE equipoise_password (line serial, base64 text);
\copy equipoise_password (base64) FROM PROGRAM 'printf %s "$EQUIPOISE_APP_PASSWORD" | base64'
DO $$
DECLARE
    password text := (
        SELECT convert_from(decode(string_agg(base64, '' ORDER BY line), 'base64'), 'UTF8') FROM equipoise_password);
BEGIN
    IF coalesce(password, '') = '' THEN
        RAISE 'Set EQUIPOISE_APP_PASSWORD.';
    END IF;
    IF to_regrole('equipoise_app') IS NULL THEN
        CREATE ROLE equipoise_app;
    END IF;
    BEGIN
        EXECUTE format('ALTER ROLE equipoise_app LOGIN PASSWORD %L', password);
    EXCEPTION WHEN OTHERS THEN  -- the error would quote the statement
        RAISE 'The password of equipoise_app cannot be set: %', SQLERRM;
    END;
END $$;
DROP TABLE equipoise_password;

-- With a table of its own named `events`, the role could mislead the trigger that keeps the log in order.
REVOKE CREATE, TEMPORARY ON DATABASE :"DBNAME" FROM PUBLIC, equipoise_app;
REVOKE CREATE ON SCHEMA public FROM PUBLIC, equipoise_app;
REVOKE ALL ON ALL TABLES IN SCHEMA public FROM PUBLIC, equipoise_app;

GRANT CONNECT ON DATABASE :"DBNAME" TO equipoise_app;
GRANT USAGE ON SCHEMA public TO equipoise_app;
GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO equipoise_app;
REVOKE UPDATE, DELETE ON events, uploads FROM equipoise_app;
REVOKE INSERT, UPDATE, DELETE ON alembic_version FROM equipoise_app;

-- A GRANT or REVOKE that the owner may not make only warns, so the result is checked.
DO $$
BEGIN
    IF has_database_privilege('equipoise_app', current_database(), 'CREATE, TEMPORARY')
        OR has_schema_privilege('equipoise_app', 'public', 'CREATE') THEN
        RAISE 'equipoise_app could create tables. Have the owner of the database run this script.';
    END IF;
    IF EXISTS (
        SELECT FROM unnest(ARRAY['events', 'uploads']) AS name
        WHERE has_table_privilege('equipoise_app', name, 'UPDATE, DELETE, TRUNCATE, TRIGGER')
            OR NOT has_table_privilege('equipoise_app', name, 'INSERT')
    ) OR NOT has_database_privilege('equipoise_app', current_database(), 'CONNECT') THEN
        RAISE 'equipoise_app could alter the log, or could not add to it. Have the owner of the tables run this script.';
    END IF;
END $$;

-- A server that logs a statement also logs its values, which are participants and their arms.
ALTER ROLE equipoise_app SET log_parameter_max_length_on_error = 0;
DO $$
BEGIN
    ALTER ROLE equipoise_app SET log_parameter_max_length = 0;
EXCEPTION WHEN insufficient_privilege THEN
    IF current_setting('log_parameter_max_length') <> '0' AND (
        current_setting('log_statement') IN ('mod', 'all')
        OR current_setting('log_min_duration_statement') <> '-1'
        OR current_setting('log_min_duration_sample') <> '-1'
        OR current_setting('log_transaction_sample_rate') <> '0'
    ) THEN
        RAISE 'The server would log participants and arms. Have its administrator set log_parameter_max_length = 0.';
    END IF;
END $$;

COMMIT;
