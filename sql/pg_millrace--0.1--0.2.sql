\echo Use "ALTER EXTENSION pg_millrace UPDATE" to load this file. \quit

CREATE FUNCTION millrace_mailbox_bytes() RETURNS bigint LANGUAGE c PARALLEL RESTRICTED AS 'MODULE_PATHNAME';

-- Replaced and not dropped, so that its grants and the views over it stay.
CREATE OR REPLACE VIEW pg_stat_millrace_device AS
SELECT *, millrace_mailbox_bytes() AS mailbox_bytes FROM millrace_device();

CREATE FUNCTION millrace_prewarm(regclass, columns text[]) RETURNS bigint LANGUAGE c STRICT AS 'MODULE_PATHNAME';
