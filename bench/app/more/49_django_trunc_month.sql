-- Django: annotate(TruncMonth) with USE_TZ, over a range of years.
SELECT DATE_TRUNC('month', "orders"."created_at" AT TIME ZONE 'Asia/Tokyo') AS "month", UPPER("orders"."coupon") AS "code", SUM("orders"."total") AS "sum"
FROM "orders" WHERE "orders"."coupon"::text LIKE 'Save1%' GROUP BY 1, 2 ORDER BY 1, 2;
