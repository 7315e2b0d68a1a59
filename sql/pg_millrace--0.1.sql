\echo Use "CREATE EXTENSION pg_millrace" to load this file. \quit

CREATE FUNCTION millrace_device(
    OUT pid integer, OUT state text, OUT device text, OUT name text, OUT threads integer, OUT connections integer,
    OUT cache_bytes bigint, OUT cache_limit bigint, OUT query_bytes bigint, OUT query_limit bigint,
    OUT starts integer, OUT remark text)
RETURNS SETOF record ROWS 1 LANGUAGE c PARALLEL RESTRICTED AS 'MODULE_PATHNAME';

CREATE VIEW pg_stat_millrace_device AS SELECT * FROM millrace_device();
GRANT SELECT ON pg_stat_millrace_device TO PUBLIC;

CREATE FUNCTION millrace_functions() RETURNS SETOF regprocedure
LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME';

CREATE FUNCTION millrace_cache_entries(
    OUT relid oid, OUT filenode oid, OUT attnum smallint, OUT blocks bigint, OUT bytes bigint, OUT hits bigint)
RETURNS SETOF record LANGUAGE c PARALLEL RESTRICTED AS 'MODULE_PATHNAME';

-- Attribute 0 is the index of a table's rows, from which their ctid is known.
CREATE VIEW pg_stat_millrace_cache AS
SELECT e.relid, n.nspname AS schemaname, c.relname, coalesce(a.attname, 'ctid') AS attname,
       max(e.blocks) AS blocks, sum(e.bytes)::bigint AS bytes, sum(e.hits)::bigint AS hits
FROM millrace_cache_entries() AS e
JOIN pg_catalog.pg_class AS c ON c.oid = e.relid AND pg_catalog.pg_relation_filenode(c.oid) = e.filenode
JOIN pg_catalog.pg_namespace AS n ON n.oid = c.relnamespace
LEFT JOIN pg_catalog.pg_attribute AS a ON a.attrelid = e.relid AND a.attnum = e.attnum
GROUP BY 1, 2, 3, 4;
GRANT SELECT ON pg_stat_millrace_cache TO PUBLIC;

CREATE FUNCTION millrace_prewarm(regclass) RETURNS bigint LANGUAGE c STRICT AS 'MODULE_PATHNAME';
CREATE FUNCTION millrace_evict(regclass) RETURNS bigint LANGUAGE c STRICT AS 'MODULE_PATHNAME';

CREATE FUNCTION millrace_explain(
    query text, OUT step text, OUT relation text, OUT accelerated boolean, OUT reason text, OUT remedy text,
    OUT millrace_cost double precision, OUT postgres_cost double precision)
RETURNS SETOF record ROWS 10 LANGUAGE c STRICT AS 'MODULE_PATHNAME';
