-- Grafana: a range that ends now, by a JSON field.
SELECT date_trunc('day', occurred_at) AS "time", properties ->> 'source' AS metric, max((properties ->> 'load_ms')::int) AS value
FROM events WHERE occurred_at > now() - interval '50 years' GROUP BY 1, 2 ORDER BY 1, 2;
