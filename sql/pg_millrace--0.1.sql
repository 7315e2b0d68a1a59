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

CREATE FUNCTION millrace_check(
    large_table_bytes bigint DEFAULT 134217728,
    OUT item text, OUT subject text, OUT status text, OUT finding text, OUT remedy text)
RETURNS SETOF record ROWS 10 LANGUAGE c STRICT AS 'MODULE_PATHNAME';

CREATE FUNCTION millrace_transports(
    regclass, OUT transport text, OUT usable boolean, OUT chosen boolean, OUT detail text)
RETURNS SETOF record ROWS 4 LANGUAGE c STRICT AS 'MODULE_PATHNAME';

-- These two tell of the host's devices and paths.
REVOKE ALL ON FUNCTION millrace_check, millrace_transports FROM PUBLIC;
GRANT EXECUTE ON FUNCTION millrace_check, millrace_transports TO pg_monitor;

CREATE FUNCTION millrace_scans(
    OUT pid integer, OUT datid oid, OUT leader_pid integer, OUT relid oid, OUT scan_start timestamptz,
    OUT blocks_total bigint, OUT blocks_claimed bigint, OUT blocks_done bigint,
    OUT direct_blocks bigint, OUT host_blocks bigint, OUT bounced_blocks bigint, OUT cached_blocks bigint)
RETURNS SETOF record ROWS 10 LANGUAGE c PARALLEL RESTRICTED AS 'MODULE_PATHNAME';

CREATE VIEW pg_stat_millrace_scans AS
SELECT s.pid, s.leader_pid, s.datid, d.datname, s.relid, s.scan_start, s.blocks_total, s.blocks_claimed, s.blocks_done,
       s.direct_blocks, s.host_blocks, s.bounced_blocks, s.cached_blocks
FROM millrace_scans() AS s
LEFT JOIN pg_catalog.pg_database AS d ON d.oid = s.datid;
GRANT SELECT ON pg_stat_millrace_scans TO PUBLIC;

CREATE FUNCTION millrace_table_totals(
    OUT relid oid, OUT scans bigint, OUT fallback_scans bigint, OUT last_scan timestamptz,
    OUT direct_blocks bigint, OUT host_blocks bigint, OUT bounced_blocks bigint, OUT cached_blocks bigint,
    OUT read_by_p2p bigint, OUT read_by_cufile bigint, OUT read_by_direct bigint, OUT read_by_buffered bigint,
    OUT peer_blocks bigint, OUT rechecked_rows bigint,
    OUT routing_time double precision, OUT reading_time double precision, OUT copying_time double precision,
    OUT kernel_time double precision, OUT waiting_time double precision, OUT stats_since timestamptz)
RETURNS SETOF record ROWS 100 LANGUAGE c PARALLEL RESTRICTED AS 'MODULE_PATHNAME';

CREATE VIEW pg_stat_millrace_tables AS
SELECT n.nspname AS schemaname, c.relname, t.*
FROM millrace_table_totals() AS t
JOIN pg_catalog.pg_class AS c ON c.oid = t.relid
JOIN pg_catalog.pg_namespace AS n ON n.oid = c.relnamespace;
GRANT SELECT ON pg_stat_millrace_tables TO PUBLIC;

CREATE FUNCTION pg_stat_millrace_reset() RETURNS void LANGUAGE c AS 'MODULE_PATHNAME';
CREATE FUNCTION pg_stat_millrace_reset(regclass) RETURNS void LANGUAGE c STRICT AS 'MODULE_PATHNAME';
REVOKE ALL ON FUNCTION pg_stat_millrace_reset(), pg_stat_millrace_reset(regclass) FROM PUBLIC;
