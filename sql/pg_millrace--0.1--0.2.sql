\echo Use "ALTER EXTENSION pg_millrace UPDATE" to load this file. \quit

CREATE FUNCTION millrace_host_memory(OUT mailbox_bytes bigint, OUT host_cache_bytes bigint, OUT host_cache_limit bigint)
RETURNS SETOF record ROWS 1 LANGUAGE c PARALLEL RESTRICTED AS 'MODULE_PATHNAME';

-- Replaced and not dropped, so that its grants and the views over it stay.
CREATE OR REPLACE VIEW pg_stat_millrace_device AS
SELECT * FROM millrace_device(), millrace_host_memory();

CREATE FUNCTION millrace_prewarm(regclass, columns text[]) RETURNS bigint LANGUAGE c STRICT AS 'MODULE_PATHNAME';

CREATE FUNCTION millrace_journal(
    OUT state text, OUT tables integer, OUT lag_bytes bigint, OUT bytes bigint, OUT byte_limit bigint)
RETURNS SETOF record ROWS 1 LANGUAGE c PARALLEL RESTRICTED AS 'MODULE_PATHNAME';

CREATE VIEW pg_stat_millrace_journal AS SELECT * FROM millrace_journal();
GRANT SELECT ON pg_stat_millrace_journal TO PUBLIC;

CREATE FUNCTION millrace_journal_tables(
    OUT relid oid, OUT filenode oid, OUT followed boolean, OUT bytes bigint, OUT pending bigint, OUT fresh_rows bigint,
    OUT fallbacks bigint, OUT last_fallback timestamptz, OUT last_fallback_reason text)
RETURNS SETOF record ROWS 100 LANGUAGE c PARALLEL RESTRICTED AS 'MODULE_PATHNAME';

CREATE VIEW pg_stat_millrace_journal_tables AS
SELECT t.relid, n.nspname AS schemaname, c.relname, t.followed, t.bytes, t.pending, t.fresh_rows, t.fallbacks,
       t.last_fallback, t.last_fallback_reason
FROM millrace_journal_tables() AS t
JOIN pg_catalog.pg_class AS c ON c.oid = t.relid AND pg_catalog.pg_relation_filenode(c.oid) = t.filenode
JOIN pg_catalog.pg_namespace AS n ON n.oid = c.relnamespace;
GRANT SELECT ON pg_stat_millrace_journal_tables TO PUBLIC;

CREATE FUNCTION millrace_explain_summary(
    query text, OUT percent integer, OUT step text, OUT relation text, OUT accelerated boolean, OUT reason text,
    OUT remedy text)
RETURNS SETOF record ROWS 5 LANGUAGE c STRICT AS 'MODULE_PATHNAME';
