"""Decides the conditions of a shell script, where its own text tells the answer."""

import operator
import re
from fnmatch import fnmatchcase

from rocmforge.recipe.shell_syntax import Node
from rocmforge.recipe.shell_words import UNKNOWN, Expander

Answer = bool | None  # None: only a running shell could tell
_COMPARISONS = {"-eq": "eq", "-ne": "ne", "-lt": "lt", "-le": "le", "-gt": "gt", "-ge": "ge"}


def negated(answer: Answer) -> Answer:
    return None if answer is None else not answer


def both(left: Answer, right: Answer) -> Answer:
    if left is False or right is False:
        return False
    return left and right


def either(left: Answer, right: Answer) -> Answer:
    return negated(both(negated(left), negated(right)))


def decide(words: list[str]) -> Answer:
    """The answer of `test` with these arguments."""
    if len(words) > 64:
        return None
    for joints, combine in ((("||", "-o"), either), (("&&", "-a"), both)):
        for index, word in enumerate(words):
            if word in joints and index:
                return combine(decide(words[:index]), decide(words[index + 1 :]))
    if words[:1] == ["!"]:
        return negated(decide(words[1:]))
    if any(UNKNOWN in word for word in words):
        return None
    match words:
        case [value] | ["-n", value]:
            return bool(value)
        case ["-z", value]:
            return not value
        case [left, "=" | "==" | "!=" as sign, right] if len(right) < 256:
            return fnmatchcase(left, right) == (sign != "!=")
        case [left, sign, right] if sign in _COMPARISONS and re.fullmatch(r"\d{1,18} \d{1,18}", f"{left} {right}"):
            return bool(getattr(operator, _COMPARISONS[sign])(int(left), int(right)))
    return None


def operands(nodes: list[Node], expander: Expander) -> list[str]:
    """The words of a test. A variable that the script never sets counts as empty for -n and -z."""
    words: list[str] = []
    for node in nodes:
        if node.kind in ("unary_expression", "binary_expression", "parenthesized_expression"):
            inner = operands(node.children, expander)
            words += [UNKNOWN] if node.kind == "parenthesized_expression" else inner
            continue
        name = re.fullmatch(r'"?\$\{?(\w+)\}?"?', node.text)
        word = node.text if node.is_token else expander.value(node)
        is_unset = name and word == f"{UNKNOWN}${name[1]}" and name[1] not in expander.variables
        words.append("" if is_unset and words[-1:] in (["-n"], ["-z"]) else word)
    return words
