-- dbt: the accepted_values test.
WITH all_values AS (SELECT initcap(properties #>> '{device,os}') AS value_field, count(*) AS n_records FROM events GROUP BY 1)
SELECT count(*) AS failures FROM all_values WHERE value_field NOT IN ('Windows', 'Ios', 'Android', 'Linux');
