import numpy as np
import pytest

from costfn import check_gradient, problems
from tests.costs import Counted, lecture_cost, logistic_cost, logistic_data, logistic_optimum


def penalized(n, units=1.0):
    """A smooth cost with coupled parameters and the penalty 0.3 / 2 * w @ w."""
    target = np.random.default_rng(n).standard_normal(n)

    def cost(theta):
        t, w = theta * units, np.r_[0, theta[1:]] * units
        r = t + 0.3 * np.roll(t, 1) - target
        slope = np.tanh(r)
        J = np.logaddexp(r, -r).sum() + 0.15 * w @ w
        return J, units * (slope + 0.3 * np.roll(slope, -1) + 0.3 * w)

    return cost


@pytest.mark.parametrize("n", [6, 60, 20_000])
@pytest.mark.parametrize("start", [0.0, 0.7])
@pytest.mark.parametrize(("factor", "offset"), [(1, 0), (1e-8, 0), (1e10, 0), (1, 1e5)])
@pytest.mark.parametrize(
    ("pattern", "spoil"),
    [
        (None, lambda grad, theta: grad),
        ("sign", lambda grad, theta: -grad),
        ("factor", lambda grad, theta: 2 * grad),
        ("intercept", lambda grad, theta: grad + 0.3 * theta * (np.arange(theta.size) == 0)),
        ("penalty", lambda grad, theta: grad - 0.3 * np.r_[0, theta[1:]]),
        ("order", lambda grad, theta: grad.reshape(2, -1).ravel("F")),
    ],
)
def test_patterns(n, start, factor, offset, pattern, spoil):
    right = penalized(n)

    def cost(theta):
        J, grad = right(theta)
        return factor * J + offset, factor * spoil(grad, theta)

    check = check_gradient(cost, np.full(n, start))
    assert (check.ok, check.pattern) == (pattern is None, pattern)
    assert pattern != "intercept" or check.suspects == [0]
    assert pattern != "penalty" or 0 not in check.suspects


@pytest.mark.parametrize("entry", [0, 1, 9_999, 12_345, 19_999])
@pytest.mark.parametrize("spread", [0, 3])
@pytest.mark.parametrize("error", [0, 1.05])
def test_one_bad_entry_among_many(entry, spread, error):
    units = 10 ** np.random.default_rng(0).uniform(-spread, spread, 20_000)
    right = penalized(20_000, units)

    def spoiled(theta):
        J, grad = right(theta)
        grad[entry] *= error
        return J, grad

    cost = Counted(spoiled)
    assert check_gradient(cost, np.zeros(20_000)).suspects == [entry]
    assert len(cost.costs) < 400


@pytest.mark.parametrize("problem", problems.classical(), ids=lambda problem: problem.name)
def test_right_passes_and_slightly_wrong_fails_in_any_units(problem):
    for case in (problem, problems.rescaled(problem, 1), problems.rescaled(problem, 2)):
        assert check_gradient(case.cost_function, case.theta0).ok

        def spoiled(theta, case=case):
            J, grad = case.cost_function(theta)
            return J, grad * np.r_[np.ones(grad.size - 1), 1.01]

        assert check_gradient(spoiled, case.theta0).suspects == [case.theta0.size - 1]


def test_right_gradients_of_awkward_costs_pass():
    rng = np.random.default_rng(0)
    X, y = logistic_data()
    raw = X * [1, 2e4, 20] + [0, 6e4, 65]

    def single(theta):
        J, grad = logistic_cost(theta.astype("f4"), X.astype("f4"), y.astype("f4"))
        return np.float32(J), grad

    cases = [
        (lambda t: (np.abs(t).sum(), np.sign(t)), np.zeros(4)),
        (lambda t: (np.maximum(t, 0).sum(), 1.0 * (t > 0)), np.zeros(4)),
        (lambda t: (np.abs(X @ t - y).sum(), X.T @ np.sign(X @ t - y)), np.zeros(3)),
        (lambda t: (t @ t + 1e-5 * rng.standard_normal(), 2 * t), np.ones(3)),
        (lambda t: (round(t @ t, 6), 2 * t), np.ones(3)),
        (lambda t: (t @ t + 1e10, 2 * t), np.ones(3)),
        (lambda t: (t.sum(), np.ones(3)), np.zeros(3)),
        (lambda t: (7.0, np.zeros(3)), np.zeros(3)),
        (lambda t: (np.sum(t - np.log(t)), 1 - 1 / t), np.array([1e-9, 1e6])),
        (lambda t: lecture_cost(t, raw, y), np.zeros(3)),
        (lambda t: logistic_cost(t, X, y), logistic_optimum(X, y)[0]),
        (single, np.zeros(3)),
    ]
    assert [i for i, case in enumerate(cases) if not check_gradient(*case).ok] == []


def test_needs_a_gradient_and_a_finite_cost():
    with pytest.raises(ValueError, match="J alone"):
        check_gradient(lambda t: t @ t, np.ones(2))
    assert not check_gradient(lambda t: (np.log(t).sum(), 1 / t), np.zeros(2))
