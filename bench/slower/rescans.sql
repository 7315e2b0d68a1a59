-- Scans that run many times, or are stopped after a few rows, against what the planner expects.
CREATE TABLE visits AS
SELECT g AS id, g % 200 AS page, g % 50000 AS visitor, g % 7 AS weekday, g / 1000 AS batch
FROM generate_series(1, 1500000) AS g;
CREATE TABLE pages AS SELECT g AS page, 'page ' || g AS title, g % 4 AS section FROM generate_series(0, 199) AS g;
CREATE TABLE few AS SELECT g AS id, g % 200 AS page FROM generate_series(1, 40000) AS g;
CREATE INDEX ON visits (visitor);
VACUUM ANALYZE visits, pages, few;
CREATE FUNCTION first_visits(n int) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE total bigint := 0; one int;
BEGIN
  FOR i IN 1..n LOOP
    SELECT id INTO one FROM visits WHERE page = i % 200 AND id % 2 = i % 2;
    total := total + one;
  END LOOP;
  RETURN total;
END $$;
CREATE FUNCTION small_totals(n int) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE total bigint := 0;
BEGIN
  FOR i IN 1..n LOOP total := total + (SELECT count(*) FROM few WHERE page = i); END LOOP;
  RETURN total;
END $$;
-- warm
SELECT sum(id), sum(page), sum(visitor), sum(weekday), sum(batch) FROM visits;
-- query correlated_limit
SELECT sum((SELECT id FROM visits WHERE page = n % 200 AND id % 2 = n % 2 LIMIT 1)) FROM generate_series(1, 5000) AS n;
-- query lateral_limit
SELECT sum(id) FROM pages AS p,
  LATERAL (SELECT id FROM visits AS v WHERE v.page = p.page AND v.id % 2 = p.page % 2 LIMIT 20) AS firsts;
-- query lateral_join
SELECT sum(id) FROM generate_series(0, 199) AS n,
  LATERAL (SELECT id FROM visits JOIN pages USING (page) WHERE section = n % 4 AND id % 4 = n % 4 LIMIT 2) AS firsts;
-- query exists_under_or
SELECT count(*) FROM pages AS p
WHERE p.page < 0 OR EXISTS (SELECT FROM visits AS v WHERE v.page + 0 >= p.page AND v.id % 2 = 1 AND v.weekday + 0 = 3);
-- query select_into
SELECT first_visits(500);
-- query limit_far_in
SELECT sum((SELECT id FROM visits WHERE batch + 0 = n * 20 LIMIT 1)) FROM generate_series(1, 20) AS n;
-- query small_totals
SELECT small_totals(50);
-- query indexed_range
SELECT sum((SELECT sum(id) FROM visits WHERE visitor BETWEEN n AND n + 1)) FROM generate_series(1, 300) AS n;
