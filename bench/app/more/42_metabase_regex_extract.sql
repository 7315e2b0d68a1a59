-- Metabase: a custom column made with regexextract.
SELECT substring(user_agent FROM '(Chrome|Firefox|Safari)/') AS browser, COUNT(*) AS count, AVG(duration_ms) AS avg
FROM events GROUP BY 1 ORDER BY 1;
