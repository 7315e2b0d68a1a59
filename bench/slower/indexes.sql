-- Queries that an index serves better than its cost says, beside a cache that makes scans look cheap.
CREATE TABLE customers AS SELECT g AS id, g % 25 AS country, g % 1000 AS credit FROM generate_series(1, 150000) AS g;
CREATE TABLE orders AS
SELECT g AS id, 1 + abs(hashint4(g)) % 100000 AS customer, g % 2400 AS day, g % 5 AS priority FROM generate_series(1, 600000) AS g;
CREATE TABLE lines AS SELECT 1 + g / 4 AS order_id, abs(hashint4(g)) % 100 AS delay, g % 50 AS units FROM generate_series(0, 2399999) AS g;
ALTER TABLE customers ADD PRIMARY KEY (id);
ALTER TABLE orders ADD PRIMARY KEY (id);
CREATE INDEX ON orders (customer);
CREATE INDEX ON lines (order_id);
VACUUM ANALYZE customers, orders, lines;
CREATE FUNCTION often(query text) RETURNS numeric LANGUAGE plpgsql AS $$
DECLARE total numeric := 0; one numeric;
BEGIN
  FOR i IN 1..100 LOOP EXECUTE query INTO one USING i * 700; total := total + coalesce(one, 0); END LOOP;
  RETURN total;
END $$;
-- warm
SELECT sum(o.id + customer + day + priority), sum(delay + units), sum(country + credit)
FROM lines JOIN orders AS o ON o.id = order_id JOIN customers AS c ON c.id = customer;
-- query one_customer
SELECT often('SELECT sum(day) FROM orders WHERE customer = $1');
-- query some_customers
SELECT often('SELECT sum(day) FROM orders WHERE customer BETWEEN $1 AND $1 + 100');
-- query their_lines
SELECT often('SELECT sum(units) FROM orders JOIN lines ON order_id = id WHERE customer BETWEEN $1 AND $1 + 20');
-- query late_orders
SELECT priority, count(*) FROM orders WHERE day < 90 AND EXISTS (SELECT FROM lines WHERE order_id = id AND delay > 30) GROUP BY 1;
-- query without_orders
SELECT country, count(*) FROM customers AS c
WHERE credit > 900 AND country < 7 AND NOT EXISTS (SELECT FROM orders WHERE customer = c.id) GROUP BY 1;
-- query newest
SELECT id, day FROM orders WHERE day = 17 AND priority = 2 ORDER BY id DESC LIMIT 10;
-- query first_groups
SELECT customer, count(*) FROM orders GROUP BY customer ORDER BY customer LIMIT 300;
-- query least
SELECT min(id) FROM orders WHERE day = 2000 AND priority = 0;
