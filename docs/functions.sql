-- Prints the tables of functions.md: scripts/sandbox psql -XAtq -f docs/functions.sql
CREATE TEMP VIEW listed AS
SELECT p.oid, p.proname, p.prokind, p.prorettype,
       coalesce((SELECT string_agg(typname, ', ' ORDER BY place)
                 FROM unnest(p.proargtypes) WITH ORDINALITY AS a(oid, place) JOIN pg_type USING (oid)), '*') AS arguments
FROM millrace_functions() AS f JOIN pg_proc AS p ON p.oid = f;

\echo '## Operators\n\n| Left | Right | Operators |\n|---|---|---|'
SELECT format('| %s | %s | %s |', lefts, rights, string_agg(format('`%s`', replace(name, '|', '\|')), ' ' ORDER BY name))
FROM (SELECT name, rights, string_agg(left_type, ', ' ORDER BY left_type) AS lefts
      FROM (SELECT o.oprname AS name, l.typname AS left_type, string_agg(r.typname, ', ' ORDER BY r.typname) AS rights
            FROM listed JOIN pg_operator AS o ON o.oprcode = listed.oid AND o.oprnamespace = 'pg_catalog'::regnamespace
            LEFT JOIN pg_type AS l ON l.oid = o.oprleft JOIN pg_type AS r ON r.oid = o.oprright
            GROUP BY 1, 2) AS by_left
      GROUP BY 1, 2, left_type IS NULL) AS by_right
GROUP BY lefts, rights ORDER BY lefts, rights;

\echo '\n## Casts\n\n| From | To |\n|---|---|'
SELECT format('| %s | %s |', s.typname, string_agg(t.typname, ', ' ORDER BY t.typname))
FROM listed JOIN pg_cast AS c ON c.castfunc = listed.oid AND c.casttarget = listed.prorettype
JOIN pg_type AS s ON s.oid = c.castsource JOIN pg_type AS t ON t.oid = c.casttarget
GROUP BY s.typname ORDER BY s.typname;

CREATE TEMP VIEW calls AS
SELECT prokind, format('| %s | %s |', string_agg(format('`%s`', proname), ', ' ORDER BY proname), forms) AS line
FROM (SELECT prokind, proname, string_agg(format('(%s)', arguments), ' ' ORDER BY arguments) AS forms
      FROM listed
      WHERE oid NOT IN (SELECT castfunc FROM pg_cast) AND obj_description(oid, 'pg_proc') NOT LIKE 'implementation of %'
      GROUP BY 1, 2) AS by_name
GROUP BY prokind, forms;

\echo '\n## Functions\n\n| Function | Arguments |\n|---|---|'
SELECT line FROM calls WHERE prokind = 'f' ORDER BY line;

\echo '\n## Aggregates\n\n| Aggregate | Arguments |\n|---|---|'
SELECT line FROM calls WHERE prokind = 'a' ORDER BY line;
