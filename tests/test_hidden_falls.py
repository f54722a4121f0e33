"""Points where no single axis, and no quadratic model, shows that J can fall."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_iris
from sklearn.mixture import GaussianMixture

from benchmarks import sweep
from benchmarks.generators.kinked import KINKED
from costfn import ConvergenceWarning, minimize, verify
from costfn.models import softmax
from costfn.octave import fminbnd, fminsearch, optimset


@pytest.mark.parametrize("gradient", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_a_mixture_splits_from_equal_components(seed, gradient):
    rng = np.random.default_rng(seed)
    x = np.r_[rng.normal(2.0, 0.3, 90), rng.normal(4.3, 0.4, 140)][:, None]

    def cost(theta):
        weights, z = np.array([theta[0], 1 - theta[0]]), (x - theta[1:3]) / theta[3:]
        parts = np.exp(-(z**2) / 2) / theta[3:] / np.sqrt(2 * np.pi)
        density = parts @ weights
        parts /= density[:, None]
        shares = parts * weights / theta[3:]
        grad = -np.c_[parts @ [1, -1], shares * z, shares * (z**2 - 1)].mean(axis=0)
        return (-np.log(density).mean(), grad) if gradient else -np.log(density).mean()

    result = minimize(cost, [0.5, 3, 3, 1, 1], bounds=[(0, 1)] + [(0, None)] * 4)
    best = GaussianMixture(2, tol=1e-12, reg_covar=0, random_state=0).fit(x)
    assert result.success and result.fun == pytest.approx(-best.score(x), rel=1e-8)


@pytest.mark.parametrize("powers", [(0.25, 0.5), (0.2, 0.3, 0.4)])
def test_a_profit_rises_from_zero_though_no_single_input_pays(powers):
    powers = np.array(powers)
    prices, zeros = 0.3 * 4.0 ** np.arange(len(powers)), 0 * powers

    def loss(inputs):
        return prices @ inputs - 8 * np.prod(inputs**powers)

    output = (8 * np.prod((powers / prices) ** powers)) ** (1 / (1 - powers.sum()))
    assert verify(loss, zeros, bounds=(0, None)).status == "can_fall"
    result = minimize(loss, zeros, bounds=(0, None))
    assert result.success
    assert_allclose(result.x, output * powers / prices, rtol=1e-4)


@pytest.mark.parametrize("target", [3, -3])
@pytest.mark.parametrize("n", [3, 4, 6])
def test_a_long_product_leaves_zero(n, target):
    result = minimize(lambda t: 1 + (t.prod() - target) ** 2, np.zeros(n))
    assert result.success and result.fun == pytest.approx(1)


def test_a_volume_grows_from_a_corner_whose_faces_are_flat():
    result = minimize(lambda t: (t[0] - 1) ** 2 + 2 - t[1:].prod(), [1, 0, 0, 0, 0], bounds=(0, 2))
    assert result.success and result.fun == pytest.approx(-14)


def test_a_cost_of_zero_in_a_corner_is_not_noise():
    assert verify(lambda t: t @ [3, 2], [0, 0], bounds=(0, None)).success


@pytest.mark.parametrize("start", [[0, 0], [3, 3]])
def test_planes_from_afar_prove_nothing_in_a_bent_kinked_valley(start):
    def cost(x):
        return 1 + 150 * abs(x[1] - x[0] ** 2 / 2) + abs(2 - x[0])

    _, J, flag = fminsearch(cost, start, optimset(MaxFunEvals=2500), nargout=3)
    assert flag == 0 or J == pytest.approx(1, rel=1e-5)


@pytest.mark.parametrize(("cost", "low"), [(lambda x: 2 / x, -1), (np.log, 0)])
def test_a_pole_within_an_interval_is_no_minimum(cost, low):
    with pytest.warns(ConvergenceWarning, match="no minimum"):
        x, J, flag = fminbnd(cost, low, 1, nargout=3)
    assert flag == -3 and J == cost(x)


@pytest.mark.parametrize("seed", range(20))
def test_one_separable_class_of_three_has_no_minimum(seed):
    X, y = load_iris(return_X_y=True)
    X = X * (1 + 1e-3 * np.random.default_rng(seed).normal(size=X.shape))
    with pytest.warns(ConvergenceWarning, match="separable"):
        assert softmax.fit(X, y).result.status == "no_minimum"


def test_a_factor_beside_zero_is_not_taken_for_flat():
    def cost(theta):
        u, v, w = theta
        miss = u * v - 0.1
        return 1 + miss**2 + (w - 1) ** 2, np.array([2 * miss * v, 2 * miss * u, 2 * (w - 1)])

    assert verify(cost, [1e-30, 1e-17, 1]).status in ("saddle", "can_fall")


@pytest.mark.parametrize(
    "family, seed, method",
    [
        ("rare_level", 82172, "L-BFGS"),  # A tail that a random direction all but misses.
        ("quartic", 82313, "CG"),  # Two flat bottoms, one of them not yet reached.
        ("factorization", 110249, "auto"),  # A whole rank left at zero.
        ("pole", 10478147, "auto"),  # A funnel whose rounding is as large as J.
        ("no_gradient", 121405, "auto"),  # The same, from J alone.
        ("float32", 120348, "L-BFGS"),  # Steps of J that pass for flat directions.
        ("poisson", 120203, "BFGS"),  # A metric that overflows beside a bound.
        ("poisson", 120363, "L-BFGS"),  # Real progress among overflows.
        ("quartic", 120803, "auto"),  # J is exactly 0, and so is theta.
        ("separable", 120752, "CG"),  # J has rounded to exactly 0.
        ("escape", 120020, "CG"),  # Noise so loud that J seems flat.
        ("escape", 130595, "auto"),  # Rounding that evenly spaced samples do not show.
        ("rotated", 140417, "BFGS"),  # J nears 0 along a parabola too faint to measure at first.
        ("trend", 110791, "BFGS"),  # Rounding far down a tail that looks like a kink.
        ("logistic", 150362, "L-BFGS"),  # A weak direction that is mostly the others' error.
        ("poisson", 150747, "L-BFGS"),
        ("trend", 151559, "BFGS"),  # A level bend whose wall is far back.
        ("no_gradient", 150541, "auto"),  # A slope whose square overflows.
        ("unbounded", 160424, "L-BFGS"),  # A slope that the random solve happens to miss.
        ("box", 161381, "auto"),  # J is 0 in a corner.
        ("no_gradient", 161821, "auto"),  # A pole at the origin, where theta's digits last.
        ("escape", 310436, "BFGS"),  # Noise so loud that it passes for a wall.
        ("no_gradient", 100041, "CG"),  # A tail that ends in noise.
        ("lost_curve", 420740, "auto"),  # A peak that has slipped between the points.
        ("lost_curve", 420314, "BFGS"),
        ("box", 400357, "auto"),  # A start within rounding of several bounds.
    ],
)
def test_rare_draws_of_the_sweep(family, seed, method):
    assert sweep.replay(family, seed, method).outcome not in sweep.BAD


def test_verify_says_how_far_J_can_fall_from_a_kink():
    cost, n, least = KINKED["quantile"](3)
    corner = minimize(cost, np.zeros(n), fixed=[0]).x
    verdict = verify(cost, corner)
    assert verdict.status == "can_fall"
    assert verdict.gap == pytest.approx(cost(corner)[0] - least, rel=0.01)


def test_far_out_in_the_noise_a_bend_is_not_taken_for_a_wall():
    assert sweep.replay("lost_curve", 140383).outcome != "false success"


def test_a_pole_is_given_up_soon_from_J_alone():
    run = sweep.replay("no_gradient", 100196)
    assert run.outcome == "right" and run.result.nfev < 4000
