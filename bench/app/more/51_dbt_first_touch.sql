-- dbt: each user's first country and worst event, summarised.
SELECT country, worst, count(*) FROM (
    SELECT user_id, min(country) AS country, max(kind) AS worst FROM events WHERE user_id IS NOT NULL GROUP BY 1) AS users
GROUP BY 1, 2 ORDER BY 1, 2;
