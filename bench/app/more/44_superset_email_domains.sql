-- Superset: revenue by the buyer's mail domain.
SELECT lower(split_part(u.email, '@', 2)) AS domain, sum(o.total) AS revenue
FROM orders AS o JOIN users AS u ON u.id = o.user_id WHERE o.status <> 'cancelled' GROUP BY 1 ORDER BY 2 DESC;
