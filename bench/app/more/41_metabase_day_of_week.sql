-- Metabase: by day of the week and hour, in the report's time zone.
SELECT CAST(extract(isodow FROM occurred_at AT TIME ZONE 'Europe/Berlin') AS integer) AS day,
       CAST(extract(hour FROM occurred_at AT TIME ZONE 'Europe/Berlin') AS integer) AS hour, COUNT(*) AS count
FROM events WHERE status < 400 GROUP BY 1, 2 ORDER BY 1, 2;
