import contextlib
import pickle
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pushgrasp import InputError
from pushgrasp.cells.loading import load_cell
from pushgrasp.safety.clearance import Region
from pushgrasp.safety.semantics import Sample, compute_robustness
from pushgrasp.safety.signals import create_point_intervals
from pushgrasp.safety.specification import Specification, load_specification

EXAMPLE_DIRECTORY = Path(__file__).parents[2] / "examples" / "specs"
GLASS_REGION = "region glass: x in [0.45, 0.55], y in [-0.05, 0.05], z in [0, 0.12]\n"
CLEARANCE_RULE = "always(clearance(glass) >= 0.01)"
EXPONENTIAL_DEFINITIONS = (
    "a0 = x\n" + "".join(f"a{n + 1} = a{n} + a{n}\n" for n in range(25)) + "always(a25 > 0)"
)


@pytest.mark.parametrize("name", ["deadline", "geofence", "keep_out", "push_budget", "target_fence"])
def test_examples_load_and_pickle(name):
    path = EXAMPLE_DIRECTORY / f"{name}.stl"
    spec = load_specification(path, load_cell("paper"), actions=1)
    copy = pickle.loads(pickle.dumps(spec))
    assert copy.text == path.read_text()
    assert copy.signals == spec.signals != set()


@pytest.mark.parametrize(
    "text",
    [
        "always(y <= 0.10)",
        "\ufeff# A fence\r\n\r\nALWAYS (Y<=.1);\r\n",
        "// old line ends\ralways(y <= 1e-1)\r",
        "G(!(y > +0.1)) /* short\nforms */",
        "always(\n\t-y\u00a0>= -0.1\n)",
        "specification fence\ninput float y\nconst float limit = 0.1\nnear = y <= limit\nout = always(near)",
        "always(y <= 0.5); always(y <= 0.1)\nalways(y <= 0.3)",
        "always(y <= 0.4 - 0.4 + 0.2 / 4 * 2)",
    ],
)
def test_equivalent_spellings_give_the_same_robustness(text, tmp_path):
    (tmp_path / "rule.stl").write_bytes(text.encode())
    rules = load_specification(tmp_path / "rule.stl").rules
    assert min(
        compute_robustness(rule.formula, [Sample(create_point_intervals(y=0.04))]) for rule in rules
    ) == pytest.approx(0.06)


def test_regions_are_exposed():
    spec = load_specification(
        "always(clearance(Cup) > 0)\nregion cup: x in [1, 2], y in [-1, 0], z in [0, 0.1]"
    )
    assert spec.regions == (Region("cup", (1, 2), (-1, 0), (0, 0.1)),)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("always(y <= )", r"line 1, column 13: syntax error: unexpected '\)'"),
        ("always(y <= 0.1", "line 1, column 13: .* left open"),
        ("always(y <= 0,1)", "column 14: syntax error"),
        ("always(y <= 10 cm)", "column 16: .*'cm'"),
        ("always(y ≤ 0.1)", "column 10: .*'≤'"),
        ("# note\nalways(speed < 1)", "line 2, column 8: unknown signal 'speed'; choose from x, y, z"),
        ("always[3,1](y < 1)", r"column 7: the interval \[3,1\] is reversed"),
        ("always[0,1.5](y < 1)", "integer bounds"),
        ("always[-1,1](y < 1)", "integer bounds"),
        ("alwys(y < 1)", "column 1: unknown operator 'alwys'"),
        ("always y", "column 8: 'y' is a number"),
        ("always((y < 1) + 1 > 0)", "is a formula"),
        ("always(y < 1) always(x < 1)", "column 15: .*expected an operator"),
        ("y <= 0.1", "first action only"),
        ("always(y <= 0.3) and y <= 0.03", "`y <= 0.03` would apply to the first action only"),
        ("always y <= 0.3 and x <= 0.6", "`x <= 0.6` would apply to the first action only"),
        ("push implies always(y <= 0.1)", "`push` would apply to the first"),
        ("near = y < 0.1\nnot(near or eventually(grasp))", "`y < 0.1` would apply to the first"),
        (GLASS_REGION + "always(y <= 0.2)", "line 1, column 1: no rule uses the region 'glass'"),
        (GLASS_REGION + "gap = clearance(glass)\nalways(y <= 0.2)", "no rule uses the region"),
        ("always(y <= 0.2)\nconst float y_max = 0.1", "line 2, column 1: no rule uses 'y_max'"),
        (
            GLASS_REGION.replace("0.45, 0.55", "570, 670") + CLEARANCE_RULE,
            r"'glass' is out of reach, at x in \[570, 670\]",
        ),
        (GLASS_REGION.replace("0, 0.12", "-0.2, -0.08") + CLEARANCE_RULE, "out of reach, at z"),
        (GLASS_REGION + "always(clearance(glass) >= 10)", r"`clearance\(glass\) >= 10` is out of reach"),
        (GLASS_REGION + "always(clearance(glass) >= -1)", "is vacuous"),
        ("always(x <= 0.6 and y <= 100)", "is vacuous at `y <= 100`.*meters"),
        ("always(target_y > 60 implies not push)", "is vacuous at `target_y > 60`"),
        ("always(sqrt(pow(x, 2) + pow(y, 2)) <= 700)", "is vacuous"),
        ("always(z >= -0.19)", "height above the table"),
        ("always(z >= 20)", "out of reach"),
        ("always(target_moved <= 30)", "is vacuous"),
        ("always(0.1 <= 0.2)", "is vacuous"),
        ("always(abs(y) >= 0)", "is vacuous"),
        ("always(push <= 3)", "is vacuous at `push <= 3`"),
        ("always(y <= 0.1 or y >= -0.1)", "combines `y <= 0.1`, `y >= -0.1`"),
        ("always(not(x >= 0.6 and x <= 0.55 and y > 0))", "is vacuous"),
        ("always(push and grasp implies next(wait))", "is vacuous"),
        ("(y < 0.1) until[0,0] grasp", "is vacuous"),
        ("always(y / 0 < 1)", "division by zero"),
        ("always(1 / y < 1)", "must be a constant"),
        ("always(y < 1e999)", "limit"),
        ("always(pow(y) < 1)", "takes 2"),
        ("always(pow(y, 0.5) < 1)", "must be an integer"),
        ("always(clearance(cup) > 0)", "column 18: unknown region 'cup'"),
        ("region cup: x in [0, 1], y in [0, 1]", "needs x in"),
        ("region cup: x in [0, 1], y in [1, 0], z in [0, 0.1]", "reversed"),
        ("region cup: x in [600, 700], y in [0, 50], z in [0, 120]", "below the travel height"),
        ("y = 3\nalways(y < 1)", "already defined"),
        ("loop = always(loop)", "unknown signal"),
        ("# nothing\n", "contains no rule"),
        ("always(__import__('os').getpid() > 0)", "syntax error"),
        pytest.param("always" + "(" * 5000 + "y < 1" + ")" * 5000, "nested deeper", id="brackets"),
        pytest.param("not " * 4000 + "always(y < 1)", "nested deeper", id="negations"),
        pytest.param("always(y < 1)" + " " * 10**6, "20,000 characters", id="length"),
        pytest.param(EXPONENTIAL_DEFINITIONS, "2,000 terms", id="doubling"),
    ],
)
def test_error_message_names_the_mistake(text, message):
    with pytest.raises(InputError, match=message):
        Specification.from_text(text)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("always(y <= 3)", {"cell": load_cell("paper")}, "out of reach"),
        ("always(target_moved <= 2)", {"cell": load_cell("paper")}, "out of reach"),
        (
            GLASS_REGION.replace("0.45, 0.55", "-0.55, -0.45") + CLEARANCE_RULE,
            {"cell": load_cell("table")},
            "out of reach",
        ),
        (
            GLASS_REGION.replace("0.12", "0.22") + CLEARANCE_RULE,
            {"cell": load_cell("tote")},
            "travel as low as 0.20",
        ),
        ("always(target_y <= 0.06)", {"task": "clear"}, "no target"),
        ("always[5,9](y <= 0.1)", {"actions": 5}, "starts at step 5"),
    ],
)
def test_rule_is_rejected_where_it_does_not_apply(text, options, message):
    spec = load_specification(text)
    with pytest.raises(InputError, match=message):
        load_specification(spec, **options)


@given(st.floats(0.28, 0.7), st.floats(-0.22, 0.2), st.floats(0, 0.2), st.floats(1e-4, 0.05))
def test_non_vacuous_rule_is_never_rejected(x, y, z, size):
    inside = " and ".join(
        f"{axis} > {low} and {axis} < {low + size}" for axis, low in zip("xyz", (x, y, z), strict=True)
    )
    text = f"always(not({inside})); always(z >= 0 and y <= 0.3); always[0,0](push or x > {x})"
    assert len(load_specification(text, load_cell("paper"), actions=1).rules) == 3


def test_unreadable_file_is_reported(tmp_path):
    (tmp_path / "wide.stl").write_text("always(y < 1)", encoding="utf-16")
    for name, message in (
        ("wide.stl", "not UTF-8"),
        ("absent.stl", "no specification file"),
        ("", "no spec"),
    ):
        with pytest.raises(InputError, match=message):
            load_specification(str(tmp_path / name))


TOKENS = (
    "always eventually until not and or implies next abs pow region ( ) [ ] , : ; = < == - * / y push 0 2"
)


@given(st.lists(st.sampled_from([*TOKENS.split(), "\n", "always(y < 1)"]), max_size=12) | st.lists(st.text()))
def test_any_text_gives_rules_or_an_input_error(tokens):
    with contextlib.suppress(InputError):
        assert Specification.from_text(" ".join(tokens)).rules
