-- Whole queries of which PostgreSQL does only a part, or whose stages fail late.
CREATE TABLE events AS
SELECT g AS id, g % 5000 AS account, g % 7 AS kind, (CASE WHEN g = 999999 THEN 'NaN' ELSE (g % 1000)::numeric END) AS amount
FROM generate_series(1, 1000000) AS g;
CREATE TABLE accounts AS SELECT g AS account, g % 50 AS region, md5(g::text) AS name FROM generate_series(0, 4999) AS g;
ALTER TABLE events ADD PRIMARY KEY (id);
CREATE INDEX ON events (account);
VACUUM ANALYZE events, accounts;
-- warm
SELECT count(id), count(DISTINCT account), sum(kind), sum(amount) FROM events;
-- query first_rows_of_a_join
SELECT count(*) FROM (SELECT FROM events JOIN accounts USING (account) LIMIT 100) AS q;
-- query page_of_a_join
SELECT id, name FROM events JOIN accounts USING (account) ORDER BY id DESC LIMIT 50;
-- query unreached_subquery
SELECT count(*), sum(CASE WHEN region < 0 THEN (SELECT count(DISTINCT id) FROM events) END) FROM accounts;
-- query rarely_reached_subquery
SELECT count(*) FROM accounts AS a WHERE region >= 0 OR (SELECT max(id) FROM events WHERE kind = a.region) > 5;
-- query exists_at_once
SELECT count(*) FROM accounts WHERE EXISTS (SELECT FROM events WHERE kind = 3);
-- query first_arm_suffices
SELECT sum(id) FROM (SELECT account AS id FROM accounts UNION ALL SELECT id FROM events LIMIT 10) AS q;
-- query late_nan
SELECT max(total) FROM (SELECT sum(amount) AS total FROM events JOIN accounts USING (account) GROUP BY name) AS q;
-- query first_ranks
SELECT sum(n) FROM (SELECT row_number() OVER (ORDER BY id) AS n FROM events) AS q WHERE n <= 10;
-- query few_windows
SELECT id, lag(kind) OVER (ORDER BY id) FROM events ORDER BY id LIMIT 10;
-- query many_rows
SELECT id, name FROM events JOIN accounts USING (account) WHERE kind < 2 ORDER BY id;
