"""Parse rules and regions from text, none of which is executed as code."""

from collections.abc import Collection
from dataclasses import replace
from functools import cache
from itertools import pairwise
from typing import Any, NoReturn

from lark import Lark, Token, Tree, UnexpectedCharacters, UnexpectedToken

from pushgrasp.core.action import TRAVEL_HEIGHT
from pushgrasp.core.errors import InputError, create_choice_error
from pushgrasp.safety.clearance import Region
from pushgrasp.safety.formula import Arithmetic, Comparison, Formula, Junction, Rule, Term, Window
from pushgrasp.safety.signals import FLAG_SIGNALS, SIGNALS

MAX_CHARACTERS = 20_000
MAX_DEPTH = 64
MAX_NODES = 2_000
MAX_NUMBER = 1e9
FUNCTION_ARITIES = {"abs": 1, "sqrt": 1, "pow": 2, "clearance": 1}


@cache
def _load_grammar() -> Lark:
    return Lark.open("grammar.lark", rel_to=__file__, parser="lalr", lexer="basic", propagate_positions=True)


def parse_rules(
    text: str, source: str, signals: Collection[str] = SIGNALS
) -> tuple[tuple[Rule, ...], tuple[Region, ...]]:
    """Return the rules and regions in `text`. An error names `source`, the line and the column."""
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"{source} is longer than the limit of {MAX_CHARACTERS:,} characters")
    return _TreeConverter("\n".join(text.splitlines()), source, signals).convert()


class _TreeConverter:
    def __init__(self, text: str, source: str, signals: Collection[str]) -> None:
        self._text, self._source, self._signals = text, source, signals
        self._regions: dict[str, Region] = {}
        self._definitions: dict[str, Tree] = {}
        self._used_names: set[str] = set()
        self._depth = self._node_count = 0

    def convert(self) -> tuple[tuple[Rule, ...], tuple[Region, ...]]:
        statements = self._parse_statements()
        for statement in statements:
            if statement.data == "region":
                self._declare_region(statement)
        formulas = []
        for statement in statements:
            if statement.data == "rule":
                formulas.append(("", statement, self._build_formula(statement.children[0])))
            elif statement.data == "definition":
                token, body = statement.children
                name, node = (
                    self._validate_new_name(token, [*self._signals, *self._definitions]),
                    self._build_node(body),
                )
                self._definitions[name] = body
                if isinstance(node, Formula):
                    formulas.append((name, statement, node))
        rules = tuple(
            self._build_rule(tree, formula)
            for name, tree, formula in formulas
            if name not in self._used_names
        )
        if not rules:
            raise InputError(f"{self._source} contains no rule, such as always(y <= 0.10)")
        self._check_unused_names(statements, rules, [name for name, _, _ in formulas])
        return rules, tuple(self._regions.values())

    def _check_unused_names(
        self, statements: list[Any], rules: tuple[Rule, ...], formula_names: list[str]
    ) -> None:
        read_signals = frozenset().union(*(rule.formula.signals for rule in rules))
        for statement in statements:
            name = statement.children[0].lower() if statement.data in ("region", "definition") else ""
            if statement.data == "region" and self._regions[name].signal not in read_signals:
                example = f"always(clearance({name}) >= 0.01)"
                self._raise_error(
                    statement, f"no rule uses the region {name!r}; keep out of it with {example}"
                )
            if statement.data == "definition" and name not in (*self._used_names, *formula_names):
                self._raise_error(
                    statement, f"no rule uses {name!r}; a limit is written like always(y <= {name})"
                )

    def _parse_statements(self) -> list[Any]:
        try:
            statements: list[Any] = _load_grammar().parse(self._text).children
        except UnexpectedCharacters as error:
            self._raise_error(error, f"syntax error: unexpected {error.char!r}")
        except UnexpectedToken as error:
            if error.token.type == "$END":
                self._raise_error(
                    error, "syntax error: the text ends here with a formula or bracket left open"
                )
            self._raise_error(error, f"syntax error: unexpected {error.token[:40]!r}")
        for previous, current in pairwise(statements):
            if (
                "semicolon" not in (previous.data, current.data)
                and previous.meta.end_line == current.meta.line
            ):
                text = self._get_source_text(current)
                self._raise_error(
                    current, f"syntax error: expected an operator, ';' or a new line before {text!r}"
                )
        return statements

    def _raise_error(self, location: Any, problem: object) -> NoReturn:
        position = location.meta if isinstance(location, Tree) else location
        raise InputError(
            f"{self._source}, line {position.line}, column {position.column}: {problem}"
        ) from None

    def _get_source_text(self, tree: Tree) -> str:
        text = " ".join(self._text[tree.meta.start_pos : tree.meta.end_pos].split())
        return text if len(text) <= 120 else f"{text[:117]}..."

    def _validate_new_name(self, token: Token, existing_names: Collection[str]) -> str:
        if token.lower() in existing_names:
            self._raise_error(token, f"the name {token.value!r} is already defined")
        return token.lower()

    def _build_rule(self, tree: Tree, formula: Formula) -> Rule:
        if (part := _find_unguarded_comparison(formula)) is not None:
            problem = f"`{part.text}` would apply to the first action only"
            self._raise_error(
                tree, f"{problem}; put it inside always(...), or always[0,0](...) if that is meant"
            )
        return Rule(formula, self._get_source_text(tree), tree.meta.line)

    def _declare_region(self, tree: Any) -> None:
        token, *extents = tree.children
        name = self._validate_new_name(token, self._regions)
        bounds = {extent.children[0].lower(): self._build_interval(extent.children[1]) for extent in extents}
        if len(extents) != 3 or bounds.keys() != set("xyz"):
            self._raise_error(tree, "a region needs x in [low, high], y in [low, high], z in [low, high]")
        if (top := bounds["z"][1]) > TRAVEL_HEIGHT:
            self._raise_error(tree, f"a region must end below the travel height {TRAVEL_HEIGHT}, got {top:g}")
        self._regions[name] = Region(name, **bounds)

    def _build_interval(self, tree: Any) -> tuple[float, float]:
        low, high = map(self._build_constant, tree.children)
        if low > high:
            self._raise_error(tree, f"the interval {self._get_source_text(tree)} is reversed")
        return low, high

    def _build_step_interval(self, interval: Tree | None) -> tuple[int, float]:
        if interval is None:
            return 0, float("inf")
        first, last = self._build_interval(interval)
        if first < 0 or first % 1 or last % 1:
            self._raise_error(
                interval,
                f"the interval {self._get_source_text(interval)} needs integer bounds ≥ 0",
            )
        return int(first), last

    def _build_formula(self, tree: Tree) -> Formula:
        node = self._build_node(tree)
        if node in FLAG_SIGNALS:
            return Comparison(Arithmetic("subtract", (str(node), 0.5)), False, self._get_source_text(tree))
        if not isinstance(node, Formula):
            self._raise_error(tree, f"{self._get_source_text(tree)!r} is a number; compare it with something")
        return node

    def _build_term(self, tree: Tree) -> Term:
        node = self._build_node(tree)
        if isinstance(node, Formula):
            self._raise_error(tree, f"{self._get_source_text(tree)!r} is a formula, where a number is needed")
        return node

    def _build_constant(self, tree: Tree) -> float:
        term = self._build_term(tree)
        if not isinstance(term, float):
            self._raise_error(tree, f"{self._get_source_text(tree)!r} must be a constant here")
        return term

    def _build_node(self, tree: Tree) -> Formula | Term:
        self._depth += 1
        self._node_count += 1
        if self._depth > MAX_DEPTH:
            self._raise_error(tree, f"the formula is nested deeper than the limit of {MAX_DEPTH}")
        if self._node_count > MAX_NODES:
            self._raise_error(
                tree, f"the rules are longer than the limit of {MAX_NODES:,} terms and operators"
            )
        node = self._dispatch_node(tree)
        if isinstance(node, float) and not abs(node) <= MAX_NUMBER:
            self._raise_error(
                tree, f"{self._get_source_text(tree)} exceeds the limit of {MAX_NUMBER:g} for a number"
            )
        self._depth -= 1
        return node

    def _dispatch_node(self, tree: Any) -> Formula | Term:
        match tree.data, tree.children:
            case "number", [token]:
                return float(token)
            case "name", [token]:
                return self._resolve_name(token)
            case "group", [inner]:
                return self._build_node(inner)
            case "call", [token, *arguments]:
                return self._build_call(token, arguments)
            case "minus", [inner]:
                return _build_arithmetic("subtract", 0.0, self._build_term(inner))
            case "divide", [left, right]:
                divisor = self._build_constant(right) or self._raise_error(right, "division by zero")
                return _build_arithmetic("multiply", self._build_term(left), 1 / divisor)
            case "comparison", [left, relation, right]:
                return replace(
                    _build_comparison(self._build_term(left), relation, self._build_term(right)),
                    text=self._get_source_text(tree),
                )
            case "negation", [inner]:
                return self._build_formula(inner).negate()
            case (("conjunction" | "disjunction"), parts):
                return Junction(tuple(map(self._build_formula, parts)), tree.data == "conjunction")
            case "implies", [left, right]:
                return Junction((self._build_formula(left).negate(), self._build_formula(right)), False)
            case "next", [inner]:
                return Window((self._build_formula(inner),), True, 1, 1)
            case (("always" | "eventually"), [interval, inner]):
                return Window(
                    (self._build_formula(inner),), tree.data == "always", *self._build_step_interval(interval)
                )
            case "until", [left, interval, right]:
                return Window(
                    (self._build_formula(left), self._build_formula(right)),
                    False,
                    *self._build_step_interval(interval),
                )
            case _:
                return _build_arithmetic(str(tree.data), *map(self._build_term, tree.children))

    def _resolve_name(self, token: Token) -> Formula | Term:
        name = token.lower()
        if name in self._definitions:
            self._used_names.add(name)
            return self._build_node(self._definitions[name])
        if name not in self._signals:
            choices = [*self._signals, "clearance(REGION)", *self._definitions]
            self._raise_error(token, create_choice_error("signal", token[:40], choices))
        return name

    def _build_call(self, token: Token, arguments: list[Tree]) -> Term:
        function = token.lower()
        if function not in FUNCTION_ARITIES:
            choices = ["always", "eventually", "next", "not", *FUNCTION_ARITIES]
            self._raise_error(token, create_choice_error("operator", token[:40], choices))
        if len(arguments) != FUNCTION_ARITIES[function]:
            self._raise_error(
                token, f"{function} takes {FUNCTION_ARITIES[function]} argument(s), not {len(arguments)}"
            )
        if function == "clearance":
            name = self._get_source_text(arguments[0])
            if name.lower() not in self._regions:
                example = f"region {name}: x in [0.6, 0.7], y in [0, 0.1], z in [0, 0.15]"
                self._raise_error(arguments[0], f"unknown region {name!r}; declare it like this: {example}")
            return self._regions[name.lower()].signal
        if function == "pow" and self._build_constant(arguments[1]) not in range(1, 9):
            self._raise_error(arguments[1], "the exponent must be an integer in [1, 8]")
        return Arithmetic(function, tuple(map(self._build_term, arguments)))


def _find_unguarded_comparison(formula: Formula) -> Comparison | None:
    """Return the first comparison that no temporal operator encloses."""
    if isinstance(formula, Junction):
        return next(filter(None, map(_find_unguarded_comparison, formula.parts)), None)
    return formula if isinstance(formula, Comparison) else None


def _build_arithmetic(operation: str, left: Term, right: Term) -> Term:
    if isinstance(left, float) and isinstance(right, float):
        return {"add": left + right, "subtract": left - right, "multiply": left * right}[operation]
    return Arithmetic(operation, (left, right))


def _build_comparison(left: Term, relation: str, right: Term) -> Comparison:
    if relation in ("<", "<="):
        return Comparison(_build_arithmetic("subtract", right, left), strict=relation == "<")
    difference = _build_arithmetic("subtract", left, right)
    if relation in (">", ">="):
        return Comparison(difference, strict=relation == ">")
    unequal = Comparison(Arithmetic("abs", (difference,)), strict=True)
    return unequal.negate() if relation == "==" else unequal
