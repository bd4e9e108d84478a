"""From text to a tree. sqlglot parses it, and only the words and the kinds of node that are listed here pass."""

import math
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, ClassVar

from sqlglot import Parser, Tokenizer, exp
from sqlglot.errors import ParseError, TokenError
from sqlglot.tokenizer_core import Token, TokenType

from fraudgate.inputs.expressions.tree import Constant, ExpressionError, Node

LONGEST_EXPRESSION = 4000
DEEPEST_BRACKETS = 16
DEEPEST_TREE = 64
MOST_NODES = 2000
"""`between` and `case` repeat an operand, so without this limit a short text could make a huge tree."""

_WORDS = "AND OR NOT IN BETWEEN LIKE ILIKE IS NULL TRUE FALSE CASE WHEN THEN ELSE END"
_SIGNS = "( ) , + - * / % = == <> != < <= > >= ||"
_KEYWORDS = {word: Tokenizer.KEYWORDS[word] for word in f"{_WORDS} {_SIGNS}".split() if word in Tokenizer.KEYWORDS}
_PART = r'\w+|"(?:[^"]|"")+"'
_PATH = re.compile(rf"(?:{_PART})(?:\.(?:{_PART}))*")
_LIST = re.compile(r"@\w+(?:-\w+)*")
_NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?(?![\w.])")
_OPERATORS: dict[type, str] = {
    exp.EQ: "=", exp.NEQ: "<>", exp.LT: "<", exp.LTE: "<=", exp.GT: ">", exp.GTE: ">=", exp.Add: "+", exp.Sub: "-",
    exp.Mul: "*", exp.Div: "/", exp.Mod: "%", exp.DPipe: "||", exp.Like: "like", exp.ILike: "ilike",
}  # fmt: skip
_OPENING = {TokenType.L_PAREN: 1, TokenType.CASE: 1, TokenType.R_PAREN: -1, TokenType.END: -1}
_VALUES = (TokenType.IDENTIFIER, TokenType.NUMBER, TokenType.STRING, TokenType.NULL, TokenType.TRUE, TokenType.FALSE)


class _Tokenizer(Tokenizer):
    """With so few keywords, a field may be called `order`, `date` or `user`."""

    KEYWORDS: ClassVar = _KEYWORDS
    COMMENTS: ClassVar = ["--"]


class _Parser(Parser):
    """It knows no function, so that each one arrives as a name and its arguments."""

    FUNCTIONS: ClassVar = {}
    FUNCTION_PARSERS: ClassVar = {}
    NO_PAREN_FUNCTION_PARSERS: ClassVar = {"CASE": Parser.NO_PAREN_FUNCTION_PARSERS["CASE"]}


@lru_cache(maxsize=1024)
def parse(text: str) -> Node:
    """
    >>> tree = parse('"Card Holder".age between 18 and 30')
    >>> tree.operation, [each.operation for each in tree.operands], tree.values_of("name")
    ('and', ['>=', '<='], ['Card Holder.age'])
    """
    if len(text) > LONGEST_EXPRESSION:
        raise ExpressionError(f"it is longer than {LONGEST_EXPRESSION:,} characters. Split it, or use a list.")
    try:
        tokens = list(_checked(text, _with_names_joined(text, _Tokenizer().tokenize(text))))
        if not tokens:
            raise ExpressionError("it is empty.")
        (found,) = _Parser().parse_into(exp.Condition, tokens, text)
    except TokenError:
        raise ExpressionError("it has a quotation mark that is never closed.") from None
    except ParseError as error:
        place = (error.errors[0].get("line"), error.errors[0].get("col")) if error.errors else None
        token = next((each for each in tokens if (each.line, each.col) == place), tokens[-1])
        raise _unexpected(text, token) from None
    except RecursionError:
        raise _too_deep() from None
    return _Converter(text).node(found, 0)


def _unexpected(text: str, token: Token) -> ExpressionError:
    complaint = "is out of place, or something beside it is missing. Text goes in 'single quotes', "
    return ExpressionError.at(text, token.start, token.end + 1, complaint + 'and a name with spaces in "double" ones.')


def _too_deep() -> ExpressionError:
    return ExpressionError(
        f"it is nested deeper than {DEEPEST_BRACKETS} brackets or {DEEPEST_TREE} operations, or has more than "
        f"{MOST_NODES:,} parts. Split it."
    )


def _with_names_joined(text: str, tokens: Sequence[Token]) -> Iterator[Token]:
    """Make one token of each path, number and list's name, and refuse any sign that the language lacks."""
    done = 0
    for token in tokens:
        start, kind = token.start, token.token_type
        if start < done:
            continue
        if kind == TokenType.STRING:
            yield token
        elif found := _NUMBER.match(text, start):
            yield Token(TokenType.NUMBER, found[0], token.line, token.col, start, (done := found.end()) - 1)
        elif found := _LIST.match(text, start):
            yield Token(TokenType.IDENTIFIER, found[0], token.line, token.col, start, (done := found.end()) - 1)
        elif (found := _PATH.match(text, start)) and found[0].upper() not in _KEYWORDS:
            done = found.end()
            if text[start].isdigit():
                raise ExpressionError.at(text, start, done, 'is no number. If it is a name, put it in "double quotes".')
            parts = [part[1:-1].replace('""', '"') if '"' in part else part for part in re.findall(_PART, found[0])]
            is_call = found[0].isidentifier() and text[done:].lstrip().startswith("(")
            kind = TokenType.VAR if is_call else TokenType.IDENTIFIER
            yield Token(kind, ".".join(parts), token.line, token.col, start, done - 1)
        elif token.text.upper() in (*_KEYWORDS, *_SIGNS.split()) and kind != TokenType.IDENTIFIER:
            yield token
        else:
            raise _unexpected(text, token)


def _checked(text: str, tokens: Iterator[Token]) -> Iterator[Token]:
    """sqlglot forgives some slips, such as a missing or an extra comma, that would change what was meant."""
    depth, signs, last = 0, 0, TokenType.L_PAREN
    for token in tokens:
        kind = token.token_type
        begins_value_too = kind in (TokenType.NOT, TokenType.DASH, TokenType.PLUS)
        depth, signs = depth + _OPENING.get(kind, 0), signs + 1 if begins_value_too else 0
        if max(depth, signs) > DEEPEST_BRACKETS:
            raise _too_deep()
        follows_value = last in (*_VALUES, TokenType.R_PAREN, TokenType.END)
        begins_value = kind in (*_VALUES, TokenType.VAR, TokenType.L_PAREN, TokenType.CASE)
        may_follow_word = last in (TokenType.NOT, TokenType.CASE) and kind != TokenType.R_PAREN
        if begins_value == follows_value and not (begins_value_too or (may_follow_word and kind != TokenType.COMMA)):
            raise _unexpected(text, token)
        last = kind
        yield token
    if last not in (*_VALUES, TokenType.R_PAREN, TokenType.END, TokenType.L_PAREN):
        raise ExpressionError.at(text, token.start, token.end + 1, "must be followed by something.")


class _Converter:
    def __init__(self, text: str) -> None:
        self._text = text

    def node(self, found: Any, depth: int) -> Node:
        if depth > DEEPEST_TREE:
            raise _too_deep()
        if found is None:
            raise ExpressionError("a value is missing from it.")
        if leaf := self._leaf(found):
            return leaf

        def each(*parts: Any) -> list[Node]:
            return [self.node(part, depth + 1) for part in parts]

        kind, negated = type(found), found.args.get("negate")
        if kind is exp.Paren:
            made = self.node(found.this, depth)
        elif kind in _OPERATORS:
            made = self._of(_OPERATORS[kind], *each(found.this, found.expression))
        elif kind in (exp.And, exp.Or):
            made = self._of(found.key, *each(*found.flatten(unnest=False)))
        elif kind is exp.Not:
            made = self._of("not", *each(found.this))
        elif kind is exp.Neg:
            made = self._negative(*each(found.this))
        elif kind is exp.Is:
            made = self._is(*each(found.this, found.expression))
        elif kind is exp.Between:
            value, low, high = each(found.this, found.args["low"], found.args["high"])
            made = self._of("and", self._of(">=", value, low), self._of("<=", value, high))
        elif kind is exp.In:
            made = self._in(
                *each(found.this, *(found.expressions or [found.args.get("field")])), listed=found.expressions
            )
        elif kind is exp.Case:
            parts = each(*[part for branch in found.args["ifs"] for part in (branch.this, branch.args.get("true"))])
            for subject in each(found.this) if found.this else ():
                parts[::2] = [self._of("=", subject, value) for value in parts[::2]]
            made = self._of("case", *parts, *each(found.args.get("default") or exp.Null()))
        elif kind is exp.Anonymous:
            start, operands = found.meta["start"], tuple(each(*found.expressions))
            made = Node("call", start, found.meta["end"] + 1, operands, found.name.lower(), _size(operands))
        else:
            raise self._refusal(found)
        return self._of("not", made) if negated else made

    def _leaf(self, found: Any) -> Node | None:
        if type(found) is exp.Column and type(found.this) is exp.Identifier and not found.table:
            found = found.this
        start, end = found.meta.get("start", 0), found.meta.get("end", -1) + 1
        value: Constant
        if type(found) is exp.Identifier:
            is_list = self._text[start] == "@"
            return Node("list" if is_list else "name", start, end, value=found.name[is_list:])
        if type(found) is exp.Literal:
            value = found.name if found.is_string else float(found.name)
            if not found.is_string and found.name.isdigit() and len(found.name) > 15:
                raise ExpressionError.at(self._text, start, end, "is too long for a number. Put it in 'single quotes'.")
            if value == math.inf:
                raise ExpressionError.at(self._text, start, end, "is too large.")
        elif type(found) in (exp.Null, exp.Boolean):
            value = found.this
        else:
            return None
        return Node("constant", start, end, value=value)

    def _of(self, operation: str, *operands: Node) -> Node:
        placed = [node for node in operands if node.end] or [Node("", 0, len(self._text))]
        start, end = min(node.start for node in placed), max(node.end for node in placed)
        return Node(operation, start, end, operands, size=_size(operands))

    def _negative(self, operand: Node) -> Node:
        if operand.operation == "constant" and type(operand.value) is float:
            return Node("constant", operand.start, operand.end, value=-operand.value)
        return self._of("negative", operand)

    def _is(self, subject: Node, state: Node) -> Node:
        if state.operation != "constant" or type(state.value) not in (bool, type(None)):
            raise ExpressionError.at(self._text, state.start, state.end, "cannot follow `is`. Use `=`.")
        if state.value is None:
            return self._of("is null", subject)
        return self._of("and", self._of("=", subject, state), self._of("not", self._of("is null", subject)))

    def _in(self, subject: Node, *choices: Node, listed: object) -> Node:
        if not listed and choices[0].operation == "list":
            return self._of("in list", subject, *choices)
        if not listed:
            raise ExpressionError.at(
                self._text, choices[0].start, choices[0].end, "needs (brackets), or an @ before it."
            )
        if all(choice.operation == "constant" and choice.value is not None for choice in choices):
            return self._of("in", subject, *choices)
        return self._of("or", *[self._of("=", subject, choice) for choice in choices])

    def _refusal(self, found: Any) -> ExpressionError:
        start = min((node.meta["start"] for node in found.walk() if "start" in node.meta), default=0)
        return ExpressionError.at(self._text, start, len(self._text), "is SQL that expressions do not have.")


def _size(operands: Sequence[Node]) -> int:
    if (size := 1 + sum(node.size for node in operands)) > MOST_NODES:
        raise _too_deep()
    return size
