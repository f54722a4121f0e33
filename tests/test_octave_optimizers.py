import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from costfn import ConvergenceWarning
from costfn.octave import (
    fmincg,
    fminsearch,
    fminunc,
    fsolve,
    optimget,
    optimoptions,
    optimset,
    roll,
    unroll,
)
from tests.costs import Counted, rosenbrock

WEIGHTS = np.array([[1.0, 2.0], [3.0, 4.0]])
ON = optimset("GradObj", "on")


def bowl(x):
    return np.sum(WEIGHTS * (x - 5) ** 2), 2 * WEIGHTS * (x - 5)


@pytest.mark.parametrize("options", [ON, None, {"gradobj": True}])
def test_six_outputs(options):
    x, fval, info, output, grad, hess = fminunc(bowl, np.zeros((2, 2), int), options, nargout=6)
    assert_allclose(x, np.full((2, 2), 5), rtol=1e-8)
    assert fval < 1e-12 and info == 1 and output.iterations == output["successful"] > 0
    assert_allclose(grad, np.zeros((2, 2)), atol=1e-6)
    assert_allclose(hess, np.diag([2, 6, 4, 8]), atol=1e-5)


def test_the_hessian_costs_nothing_unless_asked_for():
    cost = Counted(rosenbrock)
    assert fminunc(cost, [-1.2, 1], ON, nargout=5)[3].funcCount == len(cost.costs)
    assert fminunc(rosenbrock, [-1.2, 1], ON, nargout=1).shape == (2,)


def test_flags():
    assert fminunc(rosenbrock, [-1.2, 1], optimset(ON, "MaxIter", "3"), nargout=3)[2] == 0
    limited = fminunc(rosenbrock, [-1.2, 1], optimset(MaxFunctionEvaluations=7), nargout=4)
    assert (limited[2], limited[3].funcCount) == (0, 7)

    def wrong(x):
        return x @ x, -2 * x

    with pytest.warns(ConvergenceWarning, match="sign"):
        assert fminunc(wrong, [1, 2], ON, nargout=3)[2] == -3
    assert fminunc(wrong, [1, 2], nargout=3)[2] == 1
    with pytest.raises(ValueError, match="sign"):
        fminunc(wrong, [1, 2], optimset(ON, CheckGradients=True))
    with pytest.raises(FloatingPointError, match="FunValCheck"):
        fminunc(lambda x: np.nan, 1, optimset("FunValCheck", "on"))
    with pytest.raises(TypeError, match="closure"):
        fminunc(wrong, [1, 2], np.eye(2))


@pytest.mark.parametrize("stop_at", [1, 4])
def test_output_function(stop_at):
    calls = []

    def watch(x, values, state):
        calls.append((state, values.iter))
        assert values["fval"] == rosenbrock(x)[0]
        return values.iter == stop_at

    assert fminunc(rosenbrock, [-1.2, 1], optimset(ON, OutputFcn=watch), nargout=3)[2] == -1
    assert calls[:-1] == [("init", 1), ("iter", 2), ("iter", 3), ("iter", 4)][:stop_at]
    assert calls[-1] == ("done", stop_at)


@pytest.mark.parametrize(
    ("display", "lines"), [("off", 0), ("notify", 1), ("final", 1), ("iter", 6)]
)
def test_display(display, lines, capsys):
    fminunc(rosenbrock, [-1.2, 1], optimset(ON, Display=display, MaxIter=3))
    assert len(capsys.readouterr().out.splitlines()) == lines


def test_fmincg():
    def cost(x, shift):
        return rosenbrock(x.ravel() - shift)

    x0 = np.array([[-1.2], [1]])
    x, fX, i = fmincg(cost, x0, optimset("MaxIter", 5), 0, nargout=3)
    assert (x.shape, fX.shape, i) == ((2, 1), (5, 1), 5)
    assert fX[-1] == cost(x, 0)[0] and fX[0] < 24.2 and (np.diff(fX[:, 0]) <= 0).all()
    assert_allclose(fmincg(cost, x0, None, 0.5)[0], 1.5, atol=1e-6)
    assert fmincg(cost, x0, optimset("MaxIter", -9), 0, nargout=3)[2] == 9
    assert_array_equal(fmincg(cost, x0, optimset("MaxIter", 0), 0)[0], x0)
    assert fmincg(rosenbrock, [1, 1])[1].size == 0


def test_fminsearch():
    x, _, info, _ = fminsearch(rosenbrock, [-1.2, 1], nargout=4)
    assert info == 1
    assert_allclose(x, 1, atol=1e-6)
    assert_allclose(fminsearch(lambda x, c: (x - c) ** 2, 0, None, 3)[0], 3)


def test_options():
    options = optimset("maxi", "100", "GRADOBJ", True, TolX=1e-3)
    assert options == {"MaxIter": 100, "GradObj": "on", "TolX": 1e-3}
    assert pickle.loads(pickle.dumps(options)).MaxIter == 100
    assert optimset(options, "MaxIter", [])["MaxIter"] is None and options.MaxIter == 100
    assert optimset(options, optimset()).MaxIter == 100
    assert optimget(options, "MaxIterations") == 100 and optimget(options, "TolFun", 7) == 7
    assert optimset("fminunc").MaxIter == 400
    new = optimoptions(fminunc, "Algorithm", "Quasi-Newton", SpecifyObjectiveGradient=False)
    assert new == {"Algorithm": "quasi-newton", "GradObj": "off"}
    for pairs, match in [
        (("MaxItre", 3), "Did you mean 'MaxIter'"),
        (("Max", 3), "ambiguous"),
        (("MaxIter", 3, "TolX"), "no value"),
        (("MaxIter", "many"), "Expected a number"),
        (("GradObj", "onn"), "Did you mean 'on'"),
    ]:
        with pytest.raises(ValueError, match=match):
            optimset(*pairs)


def test_unroll_and_roll():
    vector = unroll(WEIGHTS, [[5, 6, 7]])
    assert_array_equal(vector, [1, 3, 2, 4, 5, 6, 7])
    for first, second in (roll(vector, (2, 2), (1, 3)), roll(vector[:, None], [(2, 2), (1, 3)])):
        assert_array_equal(first, WEIGHTS)
        assert_array_equal(second, [[5, 6, 7]])
    with pytest.raises(ValueError, match="7 entries"):
        roll(vector, (2, 2))


def test_a_large_system_is_verified_in_a_few_jacobians():
    F = np.random.default_rng(0).normal(size=(450, 150))
    A = F.T @ F / 450
    x, _, flag, output = fsolve(lambda x: A @ x + x**3 - 1, np.full(150, 0.01), nargout=4)
    assert flag == 1 and abs(A @ x + x**3 - 1).max() < 1e-12
    assert output.funcCount < 50 * 150
