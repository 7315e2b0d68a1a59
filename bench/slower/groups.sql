-- Nearly every row is a group of its own, and the planner may not know.
CREATE TABLE visits AS
SELECT g AS id, hashint4(g) AS visitor, g % 10 AS page, md5(g::text) AS token FROM generate_series(1, 500000) AS g;
CREATE TABLE stale AS TABLE visits;
ALTER TABLE stale ALTER visitor SET (n_distinct = 100), ALTER token SET (n_distinct = 100);
VACUUM ANALYZE visits, stale;
-- query count_distinct
SELECT count(DISTINCT visitor) FROM visits;
-- query misjudged_count_distinct
SELECT count(DISTINCT visitor) FROM stale;
-- query misjudged_distinct
SELECT count(*) FROM (SELECT DISTINCT token FROM stale) AS q;
-- query several_distinct
SELECT page, count(DISTINCT visitor), count(DISTINCT id) FROM visits GROUP BY page;
-- query having_keeps_all
SELECT count(*), sum(n) FROM (SELECT count(*) AS n FROM visits GROUP BY visitor HAVING count(*) > 0) AS q;
-- query groups_all_tie
SELECT token FROM stale GROUP BY token ORDER BY count(*) DESC, token LIMIT 5;
