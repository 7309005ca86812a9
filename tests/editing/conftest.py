import pytest


def _modifier(name, kind, data=None):
    return {"name": name, "type": kind, "data": data}


def _sample(name, yields, *modifiers):
    return {"name": name, "data": yields, "modifiers": [_modifier(*m) for m in modifiers]}


@pytest.fixture
def workspace():
    """A signal, a control and a validation region. ``tilt`` has both variations on one side."""
    signal = _sample("signal", [3.0, 6.0], ("mu", "normfactor"), ("jes", "normsys", {"hi": 1.2, "lo": 0.7}))
    regions = {
        "SR": [
            signal,
            _sample(
                "top",
                [20.0, 8.0],
                ("k_top", "normfactor"),
                ("jes", "histosys", {"hi_data": [24.0, 9.0], "lo_data": [18.0, 6.0]}),
                ("tilt", "histosys", {"hi_data": [23.0, 7.0], "lo_data": [21.0, 8.5]}),
                ("stat_SR", "staterror", [2.0, 1.5]),
            ),
            _sample("fakes", [4.0, 2.0], ("tilt", "normsys", {"hi": 1.3, "lo": 1.1})),
        ],
        "VR": [
            _sample("top", [50.0], ("k_top", "normfactor"), ("closure", "normsys", {"hi": 1.1, "lo": 0.9})),
            _sample("fakes", [10.0], ("jes", "normsys", {"hi": 1.05, "lo": 0.95})),
        ],
        "CR": [
            _sample("top", [200.0], ("k_top", "normfactor"), ("jes", "normsys", {"hi": 1.02, "lo": 0.97})),
            _sample("fakes", [30.0], ("tiny", "normsys", {"hi": 1.002, "lo": 0.999})),
        ],
    }
    counts = {"SR": [27, 13], "VR": [75], "CR": [270]}
    return {
        "channels": [{"name": name, "samples": samples} for name, samples in regions.items()],
        "observations": [{"name": name, "data": data} for name, data in counts.items()],
        "measurements": [{"name": "main", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }
