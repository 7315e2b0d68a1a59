"""The forms of what applications write: text, jsonb, zones, arrays, addresses, and what the device must ask about."""

from differential.values import ZONES, quote

_REGEXES = (
    *("a", "^a", "b$", "^$", "(a|é)+b", "[a-z]{2}", "[^a]", r"\w\s", r"\d", r"\ma", r"i\y", "[[:upper:]]", "^.{3}$"),
    *("(?n)^a$", r"(a)\1", "a(?=b.)", "(?<!a)b", "", "a*?b", "ß|i"),
)
_FORMATS = (
    "YYYY-MM",
    "yyyy-mm-dd HH24:MI:SS.US",
    "Mon FMDD, YY",
    'IYYY-"W"IW-ID',
    "Day MONTH Q D DDD",
    "FMHH12 am MS",
    "CC",
)

# Operands that are one of a few constants.
CHOICES = {
    name: [quote(text) for text in texts]
    for name, texts in {
        "regex": _REGEXES,
        "format": _FORMATS,
        "zone": (*ZONES, "Europe/Dublin", "PST", "MSK", "utc+3"),
        "key": ("a", "b", "0", "ab", "none"),
        "path": ("{a}", "{a,b}", "{0}", "{a,-1}", "{b,0,a}", "{}", "{a,NULL}", '{" 1"}'),
        "piece": ("a", " ", "ab", "é", "", "a b"),
        "stride": ("15 minutes", "1 day", "7 days 1 second"),
    }.items()
} | {"index": ["0", "1", "-1", "2", "-3"], "field": ["1", "2", "-1", "-2", "5"]}
# A compressed value is expanded only as far as a constant length needs.
CHOICES["length"] = ["0", "1", "3", "40", "700", "-2"]
CHOICES["infix"] = [quote(text) for text in ("%ab%", "%bca", "%é _%", "%a%bc%", r"%\%a%", "%本語%", "%_aaaaa%")]

_PROSE = ("{prose}", "{turkish}", "{icu}", "{text}")

SAFE_FORMS = {
    "bool": [
        *(f"{x} {operator} {{pattern}}" for x in (*_PROSE, "{char}") for operator in ("ILIKE", "NOT ILIKE")),
        *(f"{x} {operator} {{regex}}" for x in (*_PROSE, "{char}") for operator in ("~", "~*", "!~")),
        *(f"{x} {operator} {{infix}}" for x in ("{text}", "{prose}") for operator in ("LIKE", "NOT ILIKE")),
        *("{prose} ILIKE {prose}", "{prose} SIMILAR TO '%(a|b)_'", "{prose} < {const:prose}", "{turkish} >= {turkish}"),
        *(f"{{jsonb}} {operator} {{jsonb}}" for operator in ("@>", "<@", "=", "<>", "<") for _ in range(3)),
        *("{jsonb} @> {const:jsonb}", "{jsonb} ? {key}", "{jsonb} ?| {path}", "{jsonb} ?& {path}", "{jsonb} IS NULL")
        * 4,
        *(f"{{{x}}} {operator} {{{x}}}" for x in ("tags", "ints") for operator in ("&&", "@>", "<@", "=")),
        *(
            "{varchar} = ANY ({tags}::text[])",
            "{int8} <> ALL ({ints}::int4[])",
            "{int4} = ANY ({ints}::int4[])",
            "{int4} < ANY ({ints}::int4[])",
        ),
        *(f"{{inet}} {operator} {{inet}}" for operator in ("<<", "<<=", ">>", ">>=", "&&", "<", ">=", "=")),
    ]
    * 2,
    "jsonb": ["{jsonb} -> {key}", "{jsonb} -> {index}", "{jsonb} #> {path}"],
    "prose": ["lower({prose})", "upper({prose})", "{prose} || {prose}", "initcap({prose})"],
    "text": [
        *(f'{function}({x}) COLLATE "C"' for function in ("lower", "upper") for x in _PROSE),
        *(f'{function}({{prose}}, {{piece}}) COLLATE "C"' for function in ("btrim", "ltrim", "rtrim")),
        *("left({text}, {length})", "substr({text}, 1, abs({length}))", "substr({text}, {field}, 300)"),
        *("trim({text})", "{text} || {int4}", "concat({text}, '-', {int8}, {decimal})", "{text}::varchar(2)::text"),
        *("split_part({text}, {piece}, {field})", "replace({text}, {piece}, {piece})", "md5({text})"),
        *(f'{{{x}}}::text COLLATE "C"' for x in ("int2", "int8", "decimal", "uuid", "bool", "date", "enum", "inet")),
        *(f'({{jsonb}} {step}) COLLATE "C"' for step in ("->> {key}", "->> {index}", "#>> {path}") for _ in range(2)),
        *(f'to_char({{{x}}}, {{format}}) COLLATE "C"' for x in ("timestamp", "timestamptz", "date")),
        '({tags})[1] COLLATE "C"',
    ],
    "int4": ["strpos({prose}, {piece})", "position({text} IN {text})", "cardinality({tags})", "{digits}::int4"]
    + ["width_bucket({quarters}, -5, 7.5, 9)", "width_bucket({int4}::numeric, 30, -2.5, 13)"],
    "int8": ["{digits}::int8", "{int8}::text::int8"],
    "float8": ["sqrt(abs({float8}))", "sign({float8})", "{digits}::float8"],
    "numeric": ["sqrt(abs({numeric}))", "sign({numeric})", "{digits}::numeric", "{numeric}::text::numeric"],
    "uuid": ["{uuid}::text::uuid"],
    "date": ["{date}::text::date"],
    "timestamp": ["{timestamptz} AT TIME ZONE {zone}", "date_bin({stride}, {timestamp}, '2000-01-03')"] * 2,
    "timestamptz": ["{timestamp} AT TIME ZONE {zone}", "date_trunc('day', {timestamptz}, {zone})"]
    + ["to_timestamp({quarters} * 1e7)", "{timestamp}::text::timestamptz"],
    "interval": ["{interval} * {quarters}", "{interval} / 7"],
}

RISKY_FORMS = {
    "int4": ["{text}::int4", "{jsonb}::int4", "({jsonb} ->> {key})::int4"],
    "numeric": ["sqrt({numeric})", "{jsonb}::numeric"],
    "float8": ["sqrt({float8})"],
    "text": ["split_part({text}, {piece}, {int2})"],
}
