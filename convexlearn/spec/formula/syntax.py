"""A formula's text as a tree. The operators bind as they do in R."""

import re
from typing import Literal, NamedTuple

from convexlearn.errors import SpecError

LONGEST = 100_000
DEEPEST = 20
# From the loosest to the tightest.
_OPERATORS = (("==",), ("+", "-"), ("*", "/"), ("%in%",), (":",), ("^",))
# What word processors and Python write for an operator.
_ALIKE = {"**": "^", "−": "-", "–": "-"}
_TOKEN = re.compile(
    r"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?(?![\w.]))
    | `(?P<quoted>[^`]+)`
    | (?P<string>'[^']*'|"[^"]*")
    | (?P<mark>==|\*\*|%in%|[-−–+*/:^~=,()\[\]])
    | (?P<name>(?:[\w.]|[^\x00-\x7f\s−–‘’“”])+)""",
    re.VERBOSE,
)
_SPACE = re.compile(r"\s*")
_ADVICE = {
    "|": "Random effects have no formula. Use the column as a category, with `l2` on it.",
    "`": "Close the backquotes around the column's name.",
    **dict.fromkeys("'\"", "Close the quotes."),
    **dict.fromkeys("‘’“”", "Type plain quotes."),
}
_QUOTE_NAMES = "If it is part of a column's name, put the name in backquotes."


class Node(NamedTuple):
    """A piece of a formula."""

    kind: Literal["name", "dot", "number", "string", "call", "keyword", "list", "chain"]
    # Where it begins in the formula, counted from zero.
    start: int
    # A name or a value. For a call or a keyword, its name; for a chain, the first of the operators
    # that bind alike, such as + for a sum.
    text: str = ""
    children: tuple["Node", ...] = ()
    # In a chain, the operator before each child. Only in a sum does the first have one.
    operators: tuple[str, ...] = ()

    def fault(self, message: str) -> SpecError:
        """Return an error at this piece's place."""
        return _fault(self.start, message)

    def is_chain(self, operator: str) -> bool:
        return self.kind == "chain" and self.text == operator

    def is_call(self, *names: str) -> bool:
        return self.kind == "call" and self.text in names


class _Token(NamedTuple):
    kind: str
    start: int
    text: str


def parse(formula: str) -> tuple[Node | None, Node]:
    """Return the two sides of a formula, of which the left one may be empty."""
    if len(formula) > LONGEST:
        raise SpecError(f"A formula has at most {LONGEST:,} characters. Use `.` or `features`.")
    tokens = _tokens(formula)
    if not any(token.kind == "~" for token in tokens):
        raise SpecError("A formula has a `~` between the target and the terms, as in `y ~ a + b`.")
    parser = _Parser(tokens)
    left = None if parser.next.kind == "~" else parser.expression(0)
    parser.expect("~")
    right = parser.expression(0)
    parser.expect("end")
    return left, right


def _fault(start: int, message: str) -> SpecError:
    return SpecError(f"At character {start + 1}: {message}")


def _tokens(formula: str) -> list[_Token]:
    tokens = []
    start = _after_space(formula, 0)
    while start < len(formula):
        match = _TOKEN.match(formula, start)
        if match is None:
            character = formula[start]
            advice = _ADVICE.get(character, _QUOTE_NAMES)
            raise _fault(start, f"{character!r} has no meaning here. {advice}")
        kind = match.lastgroup or ""
        text = match[kind]
        if kind == "mark":
            kind = _ALIKE.get(text, text)
        tokens.append(_Token(kind, start, text))
        start = _after_space(formula, match.end())
    return [*tokens, _Token("end", len(formula), "")]


def _after_space(formula: str, start: int) -> int:
    match = _SPACE.match(formula, start)
    return match.end() if match else start


class _Parser:
    """Recursive descent. Operators that bind alike make one flat chain, however many there are."""

    def __init__(self, tokens: list[_Token]) -> None:
        self._tokens = tokens
        self._position = 0

    @property
    def next(self) -> _Token:
        return self._tokens[self._position]

    def _take(self) -> _Token:
        self._position += 1
        return self._tokens[self._position - 1]

    def expect(self, kind: str) -> None:
        """Pass over the next token, which must be of this kind."""
        token = self.next
        if token.kind == kind:
            self._take()
        elif token.kind == "end":
            raise _fault(token.start, f"the formula ends where `{kind}` is needed. Add it.")
        elif token.kind in ("name", "quoted", "number", "string", "("):
            message = f"an operator such as + is needed before {token.text!r:.40}."
            raise _fault(token.start, f"{message} {_QUOTE_NAMES}")
        else:
            raise _fault(token.start, f"`{token.text}` is out of place. Remove it, or match it.")

    def expression(self, depth: int, level: int = 0) -> Node:
        """Return the longest expression whose operators bind at least as tightly as `level`."""
        if level == len(_OPERATORS):
            return self._atom(depth)
        marks = _OPERATORS[level]
        is_sum = "+" in marks
        start = self.next.start
        operators = [self._sign() if is_sum else ""]
        children = [self.expression(depth, level + 1)]
        while self.next.kind in marks:
            operators.append(self._sign() if is_sum else self._take().kind)
            children.append(self.expression(depth, level + 1))
        if len(children) == 1 and operators != ["-"]:
            return children[0]
        return Node("chain", start, marks[0], tuple(children), tuple(operators))

    def _sign(self) -> str:
        """Pass over any signs, and return the one that they amount to."""
        is_negative = False
        while self.next.kind in ("+", "-"):
            is_negative ^= self._take().kind == "-"
        return "-" if is_negative else "+"

    def _atom(self, depth: int) -> Node:
        kind, start, text = self._take()
        if depth > DEEPEST:
            raise _fault(start, f"brackets are nested more than {DEEPEST} deep. Flatten them.")
        if kind == "(":
            inner = self.expression(depth + 1)
            self.expect(")")
            return inner
        if kind == "[":
            return Node("list", start, "", self._arguments(depth + 1, "]"))
        if kind == "name" and self.next.kind == "(":
            self._take()
            return Node("call", start, text, self._arguments(depth + 1, ")"))
        if kind in ("name", "quoted"):
            return Node("dot" if (kind, text) == ("name", ".") else "name", start, text)
        if kind == "number":
            return Node("number", start, text)
        if kind == "string":
            return Node("string", start, text[1:-1])
        found = "the formula ends" if kind == "end" else f"`{text}` stands"
        raise _fault(start, f"{found} where a term is needed. Add one, or 1 for a constant.")

    def _arguments(self, depth: int, closing: str) -> tuple[Node, ...]:
        arguments = []
        while self.next.kind != closing:
            if self.next.kind == "name" and self._tokens[self._position + 1].kind == "=":
                _, start, name = self._take()
                self._take()
                arguments.append(Node("keyword", start, name, (self.expression(depth),)))
            else:
                arguments.append(self.expression(depth))
            if self.next.kind != ",":
                break
            self._take()
        self.expect(closing)
        return tuple(arguments)
