-- Eight tables shaped like TPC-H's, for checking the planner's choices. The data is not TPC-H's, so figures are not
-- comparable with published ones. It uses pick() and the nations of ../workload.
-- Run with: psql -v scale=N -f load.sql

SELECT greatest(10000 * :scale, 25)::int AS suppliers, greatest(200000 * :scale, 100)::int AS parts,
       greatest(150000 * :scale, 75)::int AS customers, (1500000 * :scale)::int AS orders \gset

DROP SCHEMA IF EXISTS tpch CASCADE;
CREATE SCHEMA tpch;
SET search_path = tpch, public;

CREATE FUNCTION one_of(n bigint, salt int, words text) RETURNS text LANGUAGE sql IMMUTABLE
RETURN split_part(words, ',', 1 + pick(n, salt, cardinality(string_to_array(words, ','))));

CREATE FUNCTION remark(n bigint, salt int) RETURNS text LANGUAGE sql IMMUTABLE
RETURN one_of(n, salt, 'special,plain,urgent,quiet,Customer,final,even,bold') || ' '
    || to_hex(hashint8extended(n, salt)) || ' '
    || one_of(n, salt + 1, 'requests,packages,accounts,deposits,Complaints,ideas,notes');

CREATE TABLE region AS
SELECT DISTINCT id / 5 AS r_regionkey, region::char(25) AS r_name FROM public.nation;

CREATE TABLE nation AS
SELECT id AS n_nationkey, name::char(25) AS n_name, id / 5 AS n_regionkey FROM public.nation;

CREATE TABLE supplier AS
SELECT n AS s_suppkey, ('Supplier#' || n)::char(25) AS s_name, md5(n::text)::varchar(40) AS s_address,
       pick(n, 1, 25) AS s_nationkey, (pick(n, 2, 1100000) * 0.01 - 1000)::numeric(15,2) AS s_acctbal,
       remark(n, 3)::varchar(101) AS s_comment
FROM generate_series(1, :suppliers) AS n;

CREATE TABLE customer AS
SELECT n AS c_custkey, ('Customer#' || n)::varchar(25) AS c_name, md5(n::text)::varchar(40) AS c_address,
       pick(n, 5, 25) AS c_nationkey, (10 + pick(n, 5, 25) || '-' || 1000000 + n)::char(15) AS c_phone,
       (pick(n, 6, 1100000) * 0.01 - 1000)::numeric(15,2) AS c_acctbal,
       one_of(n, 7, 'AUTOMOBILE,BUILDING,FURNITURE,HOUSEHOLD,MACHINERY')::char(10) AS c_mktsegment,
       remark(n, 8)::varchar(117) AS c_comment
FROM generate_series(1, :customers) AS n;

CREATE TABLE part AS
SELECT n AS p_partkey,
       (one_of(n, 10, colours) || ' ' || one_of(n, 11, colours))::varchar(55) AS p_name,
       ('Brand#' || 1 + pick(n, 12, 5) || 1 + pick(n, 13, 5))::char(10) AS p_brand,
       (one_of(n, 14, 'STANDARD,SMALL,MEDIUM,LARGE,ECONOMY,PROMO') || ' '
        || one_of(n, 15, 'ANODIZED,BURNISHED,PLATED,POLISHED,BRUSHED') || ' '
        || one_of(n, 16, 'TIN,NICKEL,BRASS,STEEL,COPPER'))::varchar(25) AS p_type,
       1 + pick(n, 17, 50) AS p_size,
       (one_of(n, 18, 'SM,MED,LG,JUMBO,WRAP') || ' '
        || one_of(n, 19, 'CASE,BOX,BAG,JAR,PKG,PACK,CAN,DRUM'))::char(10) AS p_container
FROM generate_series(1, :parts) AS n,
     (VALUES ('green,forest,red,blue,ivory,khaki,lemon,navy,olive,peach,plum,rose,sky,snow,tan,wheat')) AS c(colours);

CREATE TABLE partsupp AS
SELECT n AS ps_partkey, 1 + (n + k * (:suppliers / 4)) % :suppliers AS ps_suppkey,
       1 + pick(n * 4 + k, 20, 9999) AS ps_availqty,
       (1 + pick(n * 4 + k, 21, 99900) * 0.01)::numeric(15,2) AS ps_supplycost,
       remark(n * 4 + k, 22)::varchar(199) AS ps_comment
FROM generate_series(1, :parts) AS n, generate_series(0, 3) AS k;

-- A third of the customers have no order.
CREATE TABLE orders AS
SELECT n AS o_orderkey, 3 * pick(n, 24, :customers / 3) + 1 + pick(n, 25, 2) AS o_custkey,
       one_of(n, 26, 'F,O')::char(1) AS o_orderstatus,
       (900 + pick(n, 27, 45000000) * 0.01)::numeric(15,2) AS o_totalprice,
       date '1992-01-01' + pick(n, 28, 2406) AS o_orderdate,
       one_of(n, 29, '1-URGENT,2-HIGH,3-MEDIUM,4-NOT SPECIFIED,5-LOW')::char(15) AS o_orderpriority,
       0 AS o_shippriority, remark(n, 30)::varchar(79) AS o_comment
FROM generate_series(1, :orders) AS n;

CREATE TABLE lineitem AS
SELECT o_orderkey AS l_orderkey, part AS l_partkey,
       1 + (part + pick(n, 32, 4) * (:suppliers / 4)) % :suppliers AS l_suppkey, line AS l_linenumber,
       quantity::numeric(15,2) AS l_quantity,
       (quantity * (90000 + part % 120000) * 0.01)::numeric(15,2) AS l_extendedprice,
       (pick(n, 33, 11) * 0.01)::numeric(15,2) AS l_discount, (pick(n, 34, 9) * 0.01)::numeric(15,2) AS l_tax,
       (CASE WHEN shipped > '1995-06-17' THEN 'N' ELSE one_of(n, 35, 'R,A') END)::char(1) AS l_returnflag,
       (CASE WHEN shipped > '1995-06-17' THEN 'O' ELSE 'F' END)::char(1) AS l_linestatus,
       shipped AS l_shipdate, o_orderdate + 30 + pick(n, 36, 61) AS l_commitdate,
       shipped + 1 + pick(n, 37, 30) AS l_receiptdate,
       one_of(n, 38, 'DELIVER IN PERSON,COLLECT COD,NONE,TAKE BACK RETURN')::char(25) AS l_shipinstruct,
       one_of(n, 39, 'AIR,FOB,MAIL,RAIL,REG AIR,SHIP,TRUCK')::char(10) AS l_shipmode,
       remark(n, 40)::varchar(44) AS l_comment
FROM orders, generate_series(1, 1 + pick(o_orderkey, 42, 7)) AS line,
     LATERAL (SELECT o_orderkey * 8::bigint + line AS n) AS numbered,
     LATERAL (SELECT 1 + pick(n, 43, :parts) AS part, 1 + pick(n, 44, 50) AS quantity,
                     o_orderdate + 1 + pick(n, 45, 121) AS shipped) AS seed;

ALTER TABLE region ADD PRIMARY KEY (r_regionkey);
ALTER TABLE nation ADD PRIMARY KEY (n_nationkey);
ALTER TABLE supplier ADD PRIMARY KEY (s_suppkey);
ALTER TABLE customer ADD PRIMARY KEY (c_custkey);
ALTER TABLE part ADD PRIMARY KEY (p_partkey);
ALTER TABLE partsupp ADD PRIMARY KEY (ps_partkey, ps_suppkey);
ALTER TABLE orders ADD PRIMARY KEY (o_orderkey);
ALTER TABLE lineitem ADD PRIMARY KEY (l_orderkey, l_linenumber);
-- Without it, PostgreSQL runs the correlated subqueries of q17 and q20 for hours.
CREATE INDEX ON lineitem (l_partkey, l_suppkey);
VACUUM (FREEZE, ANALYZE) region, nation, supplier, customer, part, partsupp, orders, lineitem;
CHECKPOINT;
