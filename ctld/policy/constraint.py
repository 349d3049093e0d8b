"""The grammar of --constraint and --prefer. Operators have no precedence: they go left to right."""

import functools
import re
from collections.abc import Callable
from typing import Any, NamedTuple

MAX_DEPTH = 16
MAX_LENGTH = 4096

_TOKEN = re.compile(r"\*\d{1,9}|[&|,()\[\]]|[^&|,()\[\]*\s]+|\S")


class Term(NamedTuple):
    operator: str  # What joins it to the terms before it.
    subject: str | Expression
    nodes: int = 0  # How many must have it; 0 for all.
    bracketed: bool = False


Expression = tuple[Term, ...]


class Alternative(NamedTuple):
    """One way to meet a constraint."""

    every_node: Expression
    quotas: tuple[tuple[Expression, int], ...] = ()
    disjoint: bool = False  # No node counts towards two quotas.


class Constraint(NamedTuple):
    alternatives: tuple[Alternative, ...]
    features: frozenset[str]

    def needs(self, feature: str) -> bool:
        """Whether no set of nodes without this feature could meet it."""
        return not any(
            all(holds(each, feature.__ne__) for each in (every, *(q for q, _ in quotas)))
            for every, quotas, _ in self.alternatives
        )


def holds(expression: Expression, has: Callable[[str], Any]) -> Any:
    """`has` gives a bool or an array of them, and so does this."""
    result: Any = True
    for operator, subject, _, _ in expression:
        value = has(subject) if isinstance(subject, str) else holds(subject, has)
        result = result | value if operator == "|" else result & value
    return result


@functools.lru_cache(maxsize=4096)
def parse(text: str) -> Constraint:
    if len(text) > MAX_LENGTH:
        raise ValueError(f"a constraint may have {MAX_LENGTH} characters at most")
    tokens = _TOKEN.findall(text)
    if tokens.count("[") > 1:
        raise ValueError("a constraint may have one pair of square brackets at most")
    features = frozenset(token for token in tokens if token[0] not in "&|,()[]*")
    terms = _expression(["", *reversed(tokens)], "", 0) if tokens else ()
    return Constraint(_alternatives(terms), features)


def _expression(tokens: list[str], closer: str, depth: int) -> Expression:
    if depth > MAX_DEPTH:
        raise ValueError(f"a constraint may nest {MAX_DEPTH} deep at most")
    terms, operator = [], "&"
    while True:
        terms.append(_term(tokens, operator, closer, depth))
        token = tokens.pop()
        if token == closer:
            return tuple(terms)
        if token not in ("&", "|", ","):
            wanted = f"&, | or {closer}" if closer else "& or |"
            raise ValueError(f"expected {wanted} in the constraint, but found {_named(token)}")
        operator = "|" if token == "|" else "&"


def _term(tokens: list[str], operator: str, closer: str, depth: int) -> Term:
    token = tokens.pop()
    subject: str | Expression = token
    if token == "(" or (token == "[" and not depth):
        subject = _expression(tokens, ")" if token == "(" else "]", depth + 1)
    elif not token or token[0] in "&|,)[]*":
        raise ValueError(f"expected a feature in the constraint, but found {_named(token)}")
    if not re.fullmatch(r"\*\d+", tokens[-1]):
        return Term(operator, subject, 0, token == "[")
    count = int(tokens.pop()[1:])
    if closer == ")" or token == "[" or not count:
        raise ValueError("a count is at least 1, and follows a feature or a closing parenthesis")
    return Term(operator, subject, count)


def _named(token: str) -> str:
    return f"'{token}'" if token else "its end"


def _alternatives(terms: Expression) -> tuple[Alternative, ...]:
    plain = tuple(term for term in terms if not (term.nodes or term.bracketed))
    if len(plain) < len(terms) and any(term.operator == "|" for term in terms):
        raise ValueError("counts and square brackets are joined to the rest with &, not with |")
    quotas = _quotas(terms)
    inside = next((t.subject for t in terms if t.bracketed and not isinstance(t.subject, str)), ())
    if not inside:
        return (Alternative(plain, quotas),)
    if any(term.nodes for term in inside):
        if not all(term.nodes and term.operator == "&" for term in inside):
            raise ValueError("with counts in square brackets, every term needs one, joined by &")
        any_of = tuple(Term("|" if at else "&", t.subject) for at, t in enumerate(inside))
        return (Alternative((*plain, Term("&", any_of)), quotas + _quotas(inside), True),)
    choices: list[Expression] = [()]
    for term in inside:
        if term.operator == "|":
            choices.append((Term("&", term.subject),))
        else:
            choices = [(*choice, term) for choice in choices]
    return tuple(Alternative(plain + choice, quotas) for choice in choices)


def _quotas(terms: Expression) -> tuple[tuple[Expression, int], ...]:
    return tuple(((Term("&", term.subject),), term.nodes) for term in terms if term.nodes)
