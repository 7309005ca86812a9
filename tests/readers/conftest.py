import itertools

import pytest
import yaml


@pytest.fixture
def hepdata_record(write):
    """Writes a record with these yields in bins of MET, and a diagonal covariance matrix.

    ``units`` is for all the variables, or a dictionary by name. A value may be a whole cell.
    """

    def saved(yields, edges=(200, 250, 350, 850), units="", description="", variances=(25, 16, 4)):
        def variable(name, cells, unit=""):
            cells = [cell if isinstance(cell, dict) else {"value": cell} for cell in cells]
            return {"header": {"name": name, "units": unit}, "values": cells}

        bins = [{"low": low, "high": high} for low, high in itertools.pairwise(edges)]
        units = units if isinstance(units, dict) else dict.fromkeys(yields, units)
        rows = [[v * (i == j) for j in range(len(bins))] for i, v in enumerate(variances)]
        contents = {
            "Yields": [variable(name, cells, units.get(name, "")) for name, cells in yields.items()],
            "Covariance": [variable(f"bin {i}", row) for i, row in enumerate(rows)],
        }
        tables = [
            {
                "name": name,
                "description": description,
                "independent_variables": [variable("MET", bins, "GeV")],
                "dependent_variables": variables,
            }
            for name, variables in contents.items()
        ]
        return write("record.yaml", yaml.safe_dump_all(tables))

    return saved
