-- Most of a table's bytes are wanted, or none of them.
CREATE TABLE requests AS
SELECT g AS id, abs(hashint4(g)) % 50000 AS micros, g % 20 AS status, repeat(md5(g::text), 5) AS path,
       repeat(md5((g + 1)::text), 3) AS referrer, jsonb_build_object('id', g, 'trace', md5(g::text)) AS context
FROM generate_series(1, 400000) AS g;
CREATE TABLE blobs AS SELECT g AS id, g % 10 AS kind, repeat(md5(g::text), 50) AS filler FROM generate_series(1, 15000) AS g;
CREATE TABLE statuses AS SELECT g AS status, 'status ' || g AS label FROM generate_series(0, 19) AS g;
VACUUM ANALYZE requests, blobs, statuses;
-- query top_n
SELECT * FROM requests WHERE status <> 0 ORDER BY micros DESC, id LIMIT 20;
-- query top_n_of_a_third
SELECT * FROM requests WHERE status < 7 ORDER BY micros DESC, id LIMIT 20;
-- query misjudged
SELECT * FROM requests WHERE status / 100 = 0 ORDER BY micros DESC, id LIMIT 20;
-- query misjudged_unpruned
SELECT * FROM requests WHERE status / 100 = 0 ORDER BY length(path) + micros + ascii(path) DESC, id LIMIT 20;
-- query last_rows
SELECT * FROM requests ORDER BY id DESC LIMIT 20;
-- query all_tie
SELECT * FROM requests ORDER BY micros / 100000, id LIMIT 20;
-- query long_page
SELECT * FROM requests ORDER BY id DESC LIMIT 20 OFFSET 9000;
-- query joined_top_n
SELECT * FROM requests JOIN statuses USING (status) ORDER BY micros DESC, id LIMIT 20;
-- query backend_qual
SELECT count(*) FROM requests WHERE status / 100 = 0 AND path ~ '^ab';
-- query few_rows_a_page
SELECT count(*) FROM blobs WHERE kind = 1;
