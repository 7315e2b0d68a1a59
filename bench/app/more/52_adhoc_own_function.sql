-- A report through a function of the application's own.
SELECT region_of(country) AS region, to_char(occurred_at, 'Mon YYYY') AS month, sum(revenue) AS revenue
FROM events WHERE 'web' = ANY (tags) GROUP BY 1, 2 ORDER BY 1, 2;
