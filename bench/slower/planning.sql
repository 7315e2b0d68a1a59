-- Queries that take long to plan. Most are only planned.
CREATE TABLE items AS SELECT g AS id, g % 100 AS kind, 'item ' || g AS name FROM generate_series(1, 200000) AS g;
CREATE TABLE days (day int, kind int) PARTITION BY LIST (day);
SELECT format('CREATE TABLE day_%s PARTITION OF days FOR VALUES IN (%1$s)', n) FROM generate_series(0, 999) AS n \gexec
INSERT INTO days SELECT g % 1000, g % 100 FROM generate_series(1, 200000) AS g;
CREATE TABLE months (month int, kind int) PARTITION BY LIST (month);
SELECT format('CREATE TABLE month_%s PARTITION OF months FOR VALUES IN (%1$s)', n) FROM generate_series(0, 199) AS n \gexec
INSERT INTO months SELECT g / 10000, g % 100 FROM generate_series(0, 1999999) AS g;
VACUUM ANALYZE items, days, months;
CREATE FUNCTION plan(query text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE 'EXPLAIN ' || query; END $$;
CREATE FUNCTION run(query text) RETURNS void LANGUAGE plpgsql AS $$ BEGIN EXECUTE query; END $$;
CREATE FUNCTION terms(form text, separator text, count int) RETURNS text
RETURN (SELECT string_agg(format(form, n), separator) FROM generate_series(1, count) AS n);
-- query many_ands
SELECT plan('SELECT count(*) FROM items WHERE ' || terms('id - %s <> kind', ' AND ', 3000));
-- query many_ors
SELECT plan('SELECT count(*) FROM items WHERE ' || terms('id - %s = kind', ' OR ', 3000));
-- query backend_quals
SELECT plan('SELECT id FROM items WHERE kind = 1 AND ' || terms($$md5(name) <> '%s'$$, ' AND ', 2000));
-- query deep_sum
SELECT plan('SELECT sum(kind' || terms(' + %s', '', 450) || ') FROM items');
-- query long_list
SELECT plan('SELECT count(*) FROM items JOIN items AS b USING (id) JOIN items AS c USING (id) WHERE b.name IN ('
            || terms($$'item %s'$$, ',', 30000) || ')');
-- query many_joins
SELECT plan('SELECT count(*) FROM items' || terms(' JOIN items AS t%s USING (id)', '', 7) || ' WHERE items.kind < 50');
-- query many_subqueries
SELECT run('SELECT ' || terms('(SELECT count(*) FROM items WHERE kind = %s)', ', ', 40));
-- query tiny_partitions
SELECT plan('SELECT kind, count(*) FROM days WHERE kind < 50 GROUP BY kind');
-- query partitions
SELECT plan('SELECT kind, count(*) FROM months WHERE kind < 50 GROUP BY kind');
