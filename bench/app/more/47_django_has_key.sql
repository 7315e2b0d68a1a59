-- Django: filter(properties__has_key=..., tags__contains=[...]).
SELECT COUNT(*) AS "__count" FROM "events"
WHERE ("events"."properties" ? 'sku' AND "events"."tags" @> (ARRAY['promo'])::text[]);
