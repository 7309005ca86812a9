import math

import pytest

from refprior.errors import ComputationError
from refprior.numerics.estimate import Estimate
from refprior.scans.points import Point
from refprior.scans.results import Scan


@pytest.fixture
def scan_of():
    """A scan whose limit is a known function. Its bands lie at factors of e^0.3, and None is a failure."""

    def scan_of(places, limit, labels=("m1", "m2", "m3"), error=0.0, bands=False, z=None):
        places = [place if isinstance(place, tuple) else (place,) for place in places]
        labels, points = tuple(labels[: len(places[0])]), []
        for number, place in enumerate(places):
            values, value = dict(zip(labels, place, strict=True)), limit(*place)
            if value is None:
                points.append(Point(f"p{number}", values, failure=ComputationError("no convergence")))
                continue
            figures = {"upper_limit": Estimate(value, error * value), "upper_limit_error": error * value}
            figures["credibility"] = 0.95
            if bands:
                figures["expected_limits"] = [Estimate(value * math.exp(0.3 * k)) for k in range(-2, 3)]
                figures["expected_limits_error"] = [0.0] * 5
            if z:
                figures |= {"z_pp": Estimate(z(*place)), "z_pp_error": 0.0}
            points.append(Point(f"p{number}", values, figures))
        return Scan(labels, tuple(points), {"prior": "method1", "credibility": 0.95})

    return scan_of
