-- Superset: a calculated column, the host that a visit came from.
SELECT COALESCE(split_part(replace(referrer, 'https://', ''), '/', 1), '(none)') AS host, count(*) AS visits
FROM events WHERE kind IN ('page_view', 'search') GROUP BY 1 ORDER BY visits DESC, 1 LIMIT 50;
