import numpy as np
import pytest
import scoringrules as sr
from numpy.testing import assert_allclose
from scipy import integrate, stats

from errorbar.prediction import CensoredNormal

LOC, SCALE, Y = np.array([[-2, 0.3, 4, 1], [1, 0.5, 2, 1], [0, 0.2, 7, -1]])


def test_crps_is_scoringrules():
    expected = sr.crps_cnormal(Y, LOC, SCALE, lower=0, upper=np.inf)
    assert_allclose(CensoredNormal(LOC, SCALE).crps(Y), expected, rtol=1e-9)


@pytest.mark.parametrize(("loc", "scale"), [*zip(LOC, SCALE, strict=True)])
def test_moments_and_the_mass_at_the_bound(loc, scale):
    p, law = CensoredNormal([loc], scale), stats.norm(loc, scale)
    first, second = (integrate.quad(lambda y, k=k: y**k * law.pdf(y), 0, 40)[0] for k in (1, 2))
    assert_allclose([p.mean[0], p.std[0] ** 2], [first, second - first**2], rtol=1e-7)
    assert_allclose(p.log_prob([0]), law.logcdf(0))
