import sys
import typing

import numpy as np
import pytest

from pushgrasp.safety.parser import parse_rules
from pushgrasp.safety.semantics import Sample, compute_robustness
from pushgrasp.safety.signals import create_point_intervals


def parse_formula(text):
    (rule,), _ = parse_rules(text, "test", signals=("a", "b", "c"))
    return rule.formula


def create_trace(**columns):
    rows = zip(*columns.values(), strict=True)
    return [Sample(create_point_intervals(**dict(zip(columns, row, strict=True)))) for row in rows]


def sample_term(rng):
    first, second = rng.choice(list("abc"), 2)
    forms = ["{0}", "{0}", "({0} - {1})", "{0} + 2 * {1}", "abs({0})", "{0} * {1}", "pow({0}, 2)", "{0} / 4"]
    return rng.choice([*forms, "pow({0}, 3)", "sqrt(abs({0}))"]).format(first, second)


def sample_formula(rng, depth):
    """Return a random formula, often without parentheses, so that precedence is compared too."""
    if depth == 0:
        return (
            f"({sample_term(rng)} {rng.choice(['<', '<=', '>', '>=', '==', '!=='])} {rng.uniform(0, 1):.2f})"
        )
    first, last = sorted(rng.integers(0, 6, 2))
    window = rng.choice(["", f"[{first},{last}]", f"[{first}:{last}]"])
    left, right = (sample_formula(rng, rng.integers(depth // 2, depth)) for _ in range(2))
    unary = [f"{operator} {left}" for operator in ("not", "next", f"always{window}", f"eventually{window}")]
    binary = [f"{left} {operator} {right}" for operator in ("and", "or", "implies", f"until{window}")]
    text = rng.choice(unary + binary)
    return f"({text})" if rng.random() < 0.6 else text


def sample_case(seed):
    rng = np.random.default_rng(seed)
    outer = rng.choice(["always", "eventually", "G[0,0]", "F[0,1]"])
    text = f"{outer}({sample_formula(rng, rng.integers(1, 4))})"
    length = rng.integers(2, 10)
    return text, {name: rng.normal(size=length).tolist() for name in "abc"}


def test_robustness_equals_rtamt(monkeypatch):
    # The parser that RTAMT pins imports a module that Python no longer has.
    monkeypatch.setitem(sys.modules, "typing.io", typing)
    import rtamt

    for seed in range(500):
        text, columns = sample_case(seed)
        reference = rtamt.StlDiscreteTimeOfflineSpecification()
        for name in columns:
            reference.declare_var(name, "float")
        reference.spec = text
        reference.parse()
        expected = reference.evaluate({"time": list(range(len(columns["a"]))), **columns})[0][1]
        assert compute_robustness(parse_formula(text), create_trace(**columns)) == pytest.approx(
            expected, abs=1e-12
        ), text


def test_unfinished_robustness_bounds_every_continuation():
    for seed in range(200):
        text, columns = sample_case(seed)
        rule, full_trace = parse_formula(text), create_trace(**columns)
        bounds = [
            compute_robustness(rule, full_trace[:length], finished=False)
            for length in range(len(full_trace) + 1)
        ]
        assert bounds == sorted(bounds, reverse=True), text
        assert bounds[-1] >= compute_robustness(rule, full_trace), text


def test_batch_equals_individual_evaluation():
    for seed in range(50):
        text, columns = sample_case(seed)
        rule, rng = parse_formula(text), np.random.default_rng(seed)
        last, finished = rng.normal(size=(3, 6)), rng.random(6) < 0.5
        batch = compute_robustness(
            rule, create_trace(**columns) + create_trace(a=last[:1], b=last[1:2], c=last[2:]), finished
        )
        individual = [
            compute_robustness(rule, create_trace(**columns) + create_trace(a=[a], b=[b], c=[c]), is_finished)
            for a, b, c, is_finished in zip(*last, finished, strict=True)
        ]
        np.testing.assert_allclose(np.broadcast_to(batch, 6), individual, err_msg=text)


def test_intervals_give_a_lower_bound_for_every_trace_inside_them():
    for seed in range(200):
        text, columns = sample_case(seed)
        rng, exact = np.random.default_rng(seed), create_trace(**columns)
        widened = [
            Sample({name: (v - rng.random(), v + rng.random()) for name, (v, _) in step.signals.items()})
            for step in exact
        ]
        assert compute_robustness(parse_formula(text), widened) <= compute_robustness(
            parse_formula(text), exact
        ), text


@pytest.mark.parametrize(
    ("text", "values", "possible", "satisfied"),
    [
        ("eventually[0,2](a > 0)", [-1, -1], True, False),
        ("eventually[0,2](a > 0)", [-1, -1, -1], False, False),
        ("not always[0,2](a > 0)", [1, 1], True, False),
        ("(a < 0) until (a > 5)", [-1, -1], True, False),
        ("(a < 0) until (a > 5)", [-1, 1], False, False),
        ("always(a > 0 implies eventually[1,1](a < 0))", [1], True, False),
        ("always(a <= 1)", [1], True, True),
        ("always(a < 1)", [1], False, False),
        ("always(not(a < 1))", [1], True, True),
        ("always(a == 1)", [1], True, True),
        ("always(a != 1)", [1], False, False),
        ("always(a > 0)", [], True, True),
        ("eventually(a > 0)", [], True, False),
    ],
)
def test_satisfaction_on_unfinished_and_finished_traces(text, values, possible, satisfied):
    assert (compute_robustness(parse_formula(text), create_trace(a=values), finished=False) >= 0) == possible
    assert (compute_robustness(parse_formula(text), create_trace(a=values)) >= 0) == satisfied
