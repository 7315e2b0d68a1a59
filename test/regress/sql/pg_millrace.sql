-- A check of an installation. The server needs pg_millrace in shared_preload_libraries.
CREATE EXTENSION pg_millrace;
SET millrace.force = on;
SET max_parallel_workers_per_gather = 0;

CREATE TABLE shops AS SELECT g AS shop, 'region ' || g % 3 AS region FROM generate_series(0, 9) AS g;
CREATE TABLE sales AS
SELECT g AS id, g % 10 AS shop, (g * 0.01)::numeric(10, 2) AS price, 'note ' || g AS note
FROM generate_series(1, 20000) AS g;
VACUUM ANALYZE shops, sales;

SELECT id, price FROM sales WHERE note LIKE '% 1234_' AND id % 4 = 0;
SELECT count(*), sum(price), max(id) FROM sales WHERE price BETWEEN 10 AND 20;
SELECT region, count(*), sum(price) FROM sales JOIN shops USING (shop) GROUP BY region ORDER BY region;

-- The engine did all of that.
SELECT state FROM pg_stat_millrace_device;
SELECT relname, scans, fallback_scans, rechecked_rows FROM pg_stat_millrace_tables ORDER BY relname;

-- An error is PostgreSQL's own.
SELECT count(*) FROM sales WHERE 1 / (id - 777) = 0;

DROP TABLE shops, sales;
DROP EXTENSION pg_millrace;
