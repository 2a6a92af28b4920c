"""The equations text: what it means, what is refused, and that nothing but a dynid error comes out of it."""

import math
import random
import time

import numpy as np
import pytest

import dynid
from dynid._language.document import parse
from dynid._language.evaluation import evaluate
from dynid._language.magnitudes import Balance, Size
from dynid._language.rewriting import with_guesses
from dynid._language.slips import doubts, refuse_columns
from dynid._language.syntax import parse_expression
from dynid._language.system import bind

EPIDEMIC = """\
# A state whose name is an output column is measured; the others are hidden.
S' = -beta*S*I/N
I' = beta*S*I/N - gamma*I + unknown(I)   # a term to learn from the data

N = 763                     # a constant or a helper expression
R0 = beta/gamma             # a helper of parameters alone is reported with its interval
in_bed = I                  # measured, if `in_bed` is an output column
beta ~ 1.5 in [0, inf]      # a guess and bounds, both optional; a name never defined is a parameter
gamma per experiment        # otherwise the runs share it
I(0) ~ 3                    # a guess of the start: each run's first row, whatever its time
S(0) = N - I(0)             # a known start; it may use parameters and input columns
noise in_bed: poisson       # or lognormal, or a standard deviation (a number or a column); the default is estimated
"""


def test_every_kind_of_statement():
    system = bind(EPIDEMIC, (), ("in_bed",))
    assert (system.states, system.shared, system.separate) == (("S", "I"), ("beta",), ("gamma",))
    assert (system.free_starts, system.derived, system.shown) == (("I",), ("R0",), [None, 0])
    assert system.guess("beta")[1:] == (1.5, 0, math.inf)
    assert len(system.unknowns) == 1
    assert not doubts(system)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("-x^2", -9),
        ("2^-1", 0.5),
        ("2**3**2", 512),
        ("12/x/2", 2),
        ("1 - x - 2", -4),
        ("(-x)^3", -27),
        ("lambda*x + 1e-1", 6.1),
        ("min(x, 2, 5) + max(x, 4) + sign(-x)*abs(-x)", 3),
        ("ln(exp(x)) + log10(100) + sqrt(x^2)", 8),
        ("`flow (L/s)` − 2×x", 1),
    ],
)
def test_arithmetic(text, expected):
    values = {"x": np.float64(3), "lambda": np.float64(2), "flow (L/s)": np.float64(7)}
    assert evaluate(parse_expression(text), values) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x' = -k*x\ny' = 2x", r"Line 2 .*'x' stands at column 7.*product with '\*'"),
        ("x' = -k*(x", r"Line 1 .*line ends where '\)' should be"),
        ("x' = -sqr(x)", "no function 'sqr'. Did you mean 'sqrt'"),
        ("x' = min(x)", "min takes 2 to 16 arguments, not 1"),
        ("x'' = -x", "second derivative as two states"),
        ("dx/dt = -x", "write a derivative as x' ="),
        ("x' = -x\n\nx' = x", "Line 3 .*already defined on line 1"),
        ("x' = -gamma*x\ngama ~ 1", "Line 2 .*no equation uses 'gama'. Did you mean 'gamma'"),
        ("x' = -k*x\nk ~ 5 in [0, 1]", "guess 5 lies outside its bounds"),
        ("x' = -k*x\nk in [1, 1]", "not below the upper"),
        ("x' = -k*x\nk ~ 1\nk ~ 2", "Line 3 .*already has a guess"),
        ("x' = -k*x\nk = 2\nk ~ 1", "'k' is fixed by line 2"),
        ("x' = -k*x\nx ~ 1", r"Its start is x\(0\)"),
        ("x' = a\na = b\nb = a", "defined by itself"),
        ("x' = -x\nxx(0) = 1", "'xx' is not a state.*Did you mean 'x'"),
        ("x' = y\ny' = -x\nx(0) = y", r"Line 3 .*Did you mean y\(0\)"),
        ("x' = x(0)", "Line 1 .*only other starts may"),
        ("x' = -x\nx(1) = 1", "only a start"),
        ("x' = unknown(unknown(x))", "cannot depend on another"),
        ("x' = -x\nnoise x: poison", "Line 2 .*Did you mean 'poisson'"),
        ("x' = -x\nnoise x: -1", "a positive number"),
        ("x' = -x\nu = 2", "'u' is an input column"),
        ("X' = -X", "do not define the output 'x'. Did you mean 'X'"),
        ("x' = (x > 0)", "no conditions"),
        ("x' = __import__('os').system('true')", "no function '__import__'"),
        ("k = 2", "define no state"),
    ],
)
def test_mistakes_name_their_line_and_remedy(text, message):
    with pytest.raises(dynid.InputError, match=message):
        bind(text, ("u",), ("x",))


def test_likely_slips_are_pointed_out():
    system = bind("x' = -gamma*x + k1 + k2 + k_on + k_in + u\ny' = gama*x - power*lower", ("u", "v"), ("x",))
    assert doubts(system) == [
        "No line of the equations uses the input 'v'.",
        "'gama' on line 2 was fitted as a parameter of its own. Did you mean 'gamma'?",
    ]


@pytest.mark.parametrize(
    ("name", "message"), [("T", "Pass it as an input"), ("day", "Write the time as t"), ("feed", "input 'Feed'")]
)
def test_a_parameter_named_like_a_column_is_refused(name, message):
    with pytest.raises(dynid.InputError, match=f"Line 1 .*{message}"):
        refuse_columns(bind(f"x' = -x*{name}", ("Feed",), ("x",)), ["T"], "day")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x' = " + "(" * 2000 + "x" + ")" * 2000, "nested more than 32"),
        ("x' = " + "-" * 4000 + "x", "nested more than 32"),
        ("x' = x" + "^x" * 2000, "nested more than 32"),
        ("x' = x" + "+x" * 3000, "the limit is 5,000"),
        ("x' = x\n" + "#\n" * 5_000_000, "the limit is 100,000"),
        ("".join(f"x{i}' = 1\n" for i in range(51)), "the limit is 50"),
        ("x' = 1\n" + "".join(f"h{i} = 1{'+1' * 2000}\n" for i in range(20)), "the limit is 10,000"),
        ("x' = " + "+".join(f"k{i}" for i in range(501)), "the limit is 500"),
    ],
    ids=range(8),
)
def test_limits_are_refused_quickly(text, message):
    started = time.process_time()
    with pytest.raises(dynid.InputError, match=message):
        bind(text, (), ())
    assert time.process_time() - started < 2


def test_a_long_chain_of_helpers_is_not_expanded():
    text = "x' = h0\nh2000 = x\n" + "".join(f"h{i} = h{i + 1}/2 + h{i + 1}/2\n" for i in range(600)) + "h600 = h2000"
    system = bind(text, (), ("x",))
    assert system.compute([system.document.derivatives["x"].expression], {"x": np.float64(3)}) == [3]


def test_fuzzed_texts_raise_only_dynid_errors():
    pieces = "x y k u t pi inf in per experiment noise poisson unknown( min( exp( (0) ( ) [ ] , ' = ~ : + - * / ^ **"
    pieces = [*pieces.split(), "0", "1e400", ".5", "9^9^9", *'`#\\"\0é²٣\ud800\n \u2028']
    chance, accepted = random.Random(0), 0
    for _ in range(4000):
        text = chance.choice([EPIDEMIC, "in_bed' = -k*in_bed + u\nk ~ 1 in [0, 2]\n"])
        for _ in range(chance.randint(1, 4)):
            at = chance.randrange(len(text))
            text = (
                text[:at] + "".join(chance.choices(pieces, k=chance.randint(0, 3))) + text[at + chance.randint(0, 4) :]
            )
        try:
            system = bind(text, ("u",), ("in_bed",))
        except dynid.InputError:
            continue
        accepted += 1
        doubts(system)
        assert bind(with_guesses(text, dict.fromkeys(system.fitted, 1.25)), ("u",), ("in_bed",)).fitted == system.fitted
    assert 200 < accepted < 3000


def test_guesses_are_written_back_in_place():
    text = "x' = -a*x + b + c\n  a, b ~ 1 per experiment  # rates\na in [0, 2]\n"
    rewritten = with_guesses(text, {"a": 1.5, "b": -3.0, "c": 0.25, "x(0)": 2.0})
    guesses = parse(rewritten).guesses
    assert {name: guess[1:] for name, guess in guesses.items()} == {
        "a": (1.5, 0, 2),
        "b": (-3, -math.inf, math.inf),
        "c": (0.25, -math.inf, math.inf),
        "x(0)": (2, -math.inf, math.inf),
    }
    assert parse(rewritten).per_experiment.keys() == {"a", "b"}
    assert "# rates" in rewritten


def test_a_function_becomes_text_that_computes_the_same():
    def field(t, x, v, k=2.0, *, c):
        return v - (x - 1), -k * np.sin(x) / (c * v) + (-2) ** 2 * np.maximum(x, 0) ** -c - (-x) ** 2 + 2**t * abs(v)

    system = bind(dynid.Equations(field).text, (), ("x",))
    values = dict(zip(["t", "x", "v", "k", "c"], np.array([0.3, 0.7, -1.1, 1.9, 0.6]), strict=True))
    rates = [entry.expression for entry in system.document.derivatives.values()]
    assert system.compute(rates, values) == pytest.approx(field(**values))
    assert (system.parameters, system.guess("k").value) == (("k", "c"), 2.0)


def test_a_function_can_name_all_that_it_defines():
    text = dynid.Equations([lambda x, k: {"x'": dynid.unknown(x) - k, "x(0)": 1, "y (V)": 2 * x}, "k in [0, 1]"]).text
    assert text == "x' = unknown(x) - k\nx(0) = 1\n`y (V)` = 2*x\nk in [0, 1]\n"


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: math.exp(x), "NumPy's functions"),
        (lambda x: 1 if x > 0 else 0, "np.maximum"),
        (lambda x, p: -p[0] * x, "an argument of its own"),
        (lambda x: np.floor(x), "'floor', which equations lack"),
        (lambda x: None, "finite number or an expression"),
        (lambda *x: 1, r"takes \*x"),
        (42, "text, a path or a function"),
        ("missing.txt", "Cannot read the equations 'missing.txt'"),
    ],
)
def test_other_sources_are_refused_clearly(function, message):
    with pytest.raises(dynid.InputError, match=message):
        dynid.Equations(function)


def test_magnitudes_follow_the_units():
    system = bind("A' = -k0*exp(-E/T)*A*B\nB' = -d*B + A", ("T",), ("A",))

    def found(kelvin, mole, second):
        sizes = {"t": Size(second, second), "T": Size(kelvin, kelvin), "A": Size(mole, mole, mole / second)}
        return Balance(system, sizes, second).magnitudes({}, 0.0, np.random.default_rng(0))

    plain, other = found(1, 1, 1), found(300, 1e-6, 1e3)
    ratios = [other[name] / plain[name] for name in ("E", "d", "B", "k0")]
    assert ratios == pytest.approx([300, 1e-3, 1e-3, 1.0], rel=1e-2)


@pytest.mark.parametrize("function", [lambda x, k: -k * x.clip(0), lambda x, k=np.ones(2): -k * x])  # noqa: B008
def test_a_function_that_takes_names_for_arrays_is_refused(function):
    with pytest.raises(dynid.InputError, match="The function"):
        dynid.Equations(function)
