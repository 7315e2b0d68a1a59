-- Grafana: a heat map of latencies.
SELECT date_bin('6 hours', occurred_at, '2025-01-01') AS "time", width_bucket(duration_ms::float8, 0, 3200, 16) AS bucket, count(*)
FROM events WHERE occurred_at >= '2025-03-01T00:00:00Z' GROUP BY 1, 2 ORDER BY 1, 2;
