-- Django: values('properties__variant').annotate(Count).
SELECT ("events"."properties" -> 'variant') AS "variant", COUNT("events"."id") AS "n" FROM "events" GROUP BY 1 ORDER BY 2 DESC;
