-- Values that the device cannot finish, in every row or in many.
CREATE TABLE readings AS
SELECT g AS id, round(g / 3.0, 45) AS exact, 'NaN'::float8 AS missing, CASE WHEN g % 5 = 0 THEN 'NaN' ELSE g::numeric END AS patchy,
       CASE WHEN g > 400000 THEN 'NaN' ELSE g::numeric END AS late
FROM generate_series(1, 800000) AS g;
CREATE TABLE documents AS SELECT g AS id, repeat('page ' || g % 9, 500) AS body FROM generate_series(1, 200000) AS g;
CREATE TABLE kinds AS SELECT g AS id, g % 3 AS kind FROM generate_series(1, 1000) AS g;
VACUUM ANALYZE readings, documents, kinds;
-- query wide_numeric
SELECT max(exact) FROM readings;
-- query float_nan
SELECT sum(missing), count(*) FROM readings WHERE id > 0;
-- query one_in_five
SELECT count(*) FROM readings WHERE patchy > 1000;
-- query second_half
SELECT count(*) FROM readings WHERE late > 1000;
-- query under_a_join
SELECT kind, min(exact) FROM readings JOIN kinds ON kinds.id = readings.id % 1000 GROUP BY kind;
-- query compressed_rows
SELECT id FROM documents WHERE body LIKE 'page 4page 5%';
-- query compressed_groups
SELECT left(body, 6), count(*) FROM documents GROUP BY 1;
