-- A cheap condition settles nearly every row, so PostgreSQL seldom reaches the dear ones.
CREATE TABLE posts AS
SELECT g AS id, g % 2000 AS flags, nullif(g % 500, 0) AS score, (g * 0.37)::numeric AS amount, repeat('xy', 200) || g AS body
FROM generate_series(1, 400000) AS g;
VACUUM ANALYZE posts;
-- query or
SELECT count(*) FROM posts WHERE flags <> 0 OR body LIKE '%xyxyxyxyz%' OR body LIKE '%x_x_x_x_z%' OR body LIKE '%y_y_z%';
-- query and_under_or
SELECT count(*) FROM posts WHERE (flags = 0 AND body LIKE '%x_x_x_x_z%') OR (flags = 1 AND body LIKE '%y_y_y_y_z%');
-- query case
SELECT sum(CASE WHEN flags > 0 THEN 0 WHEN body LIKE '%xyxyxyxyz%' THEN 1 ELSE length(body) END) FROM posts;
-- query coalesce
SELECT sum(coalesce(score, length(body), (amount / 3)::int)) FROM posts;
-- query filter
SELECT count(*), sum(length(body)) FILTER (WHERE flags = 0), sum(amount / 7) FILTER (WHERE flags = 1) FROM posts;
-- query like_any
SELECT count(*) FROM posts WHERE body LIKE ANY (ARRAY['x%', '%x_x_x_x_z%', '%y_y_y_y_z%', '%xyxyxyxyz%']);
