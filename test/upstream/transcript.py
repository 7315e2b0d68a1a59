"""Reduces the output of psql or of the isolation tester to what must not depend on the plan."""

import re
from collections.abc import Iterator, Sequence
from difflib import SequenceMatcher

_RULE = re.compile(r"-+(\+-+)*")
_FOOTER = re.compile(r"\(\d+ rows?\)")
_PLAN_TEXT = re.compile(r"explain", re.I)
_PLAN_WARNING = re.compile(r"WARNING:  did not get .* plan for ")
_STATEMENT_END = re.compile(r";\s*(--.*)?$|^\s*\\")
_LITERAL_OR_COMMENT = re.compile(r"'[^']*'|--.*")
_PARENTHESES = re.compile(r"\([^()]*\)")


def is_ordered(statement: str) -> bool:
    """Whether the outermost query has an ORDER BY."""
    text, removed = _LITERAL_OR_COMMENT.subn(" ", statement)[0], 1
    while removed:
        text, removed = _PARENTHESES.subn(" ", text)
    return re.search(r"\border\s+by\b", text, re.I) is not None


def _tables(lines: list[str]) -> Iterator[tuple[int, int]]:
    """The line numbers of each table's heading and footer."""
    rule = None
    for number, line in enumerate(lines):
        # A comment of dashes is not as wide as the line above it, or has a comment there.
        if number and _RULE.fullmatch(line) and len(line) == len(lines[number - 1]):
            if not lines[number - 1].startswith("--"):
                rule = number
        elif rule and _FOOTER.fullmatch(line):
            yield rule - 1, number
            rule = None


def _last_statement(lines: list[str]) -> str:
    """The statement that these lines end with, less the notices after it."""
    return re.split(r";[ \t]*(?:--.*)?\n(?=(?s:.*);)", "\n".join(lines))[-1]


def normalize(output: str) -> list[str]:
    """Blanks plans, and sorts the rows of queries that ask for no order."""
    lines = [line for line in output.split("\n") if not _PLAN_WARNING.match(line)]
    result: list[str] = []
    done = 0
    for heading, footer in _tables(lines):
        before = lines[done:heading]
        statement = _last_statement(before)
        result += before
        if lines[heading].strip() == "QUERY PLAN" or _PLAN_TEXT.search(_LITERAL_OR_COMMENT.sub("", statement)):
            result.append("(a plan)")
        else:
            rows = lines[heading + 2 : footer]
            result += [*lines[heading : heading + 2], *(rows if is_ordered(statement) else sorted(rows)), lines[footer]]
        done = footer + 1
    return result + lines[done:]


def differences(expected: list[str], found: list[str], excused: Sequence[str] = ()) -> list[str]:
    """Each difference under its statement. A statement that has a piece from `excused` may differ, but by no error.

    An error is excused only by a piece that begins its own line.
    """
    if expected == found:
        return []
    report = []
    for tag, start, end, found_start, found_end in SequenceMatcher(None, expected, found).get_opcodes():
        if tag == "equal":
            continue
        ends = [-1, -1, *(n for n in range(start) if _STATEMENT_END.search(expected[n]))]
        statement = "\n".join(expected[ends[-2] + 1 : ends[-1] + 1])
        changes = [f"-{line}" for line in expected[start:end]] + [f"+{line}" for line in found[found_start:found_end]]
        errors = [line[1:] for line in changes if line[1:].startswith("ERROR:")]
        if errors:
            is_excused = all(error.startswith(tuple(excused)) for error in errors)
        else:
            is_excused = any(piece in statement for piece in excused)
        if not is_excused:
            report += ["", *statement.split("\n")[-8:], *changes]
    return report
