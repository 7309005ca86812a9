"""The description that RooWorkspace files and HS3 are both read into. It knows neither format.

A `Graph` maps names to nodes: variables, categories, functions and pdfs. Nodes refer to each other by name,
so what they share is stored once. In a `Term`, a name may be that of any node; a category stands for the
number of its state.

A pdf is normalised over those of its variables that the data hold, within their ranges.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from refprior.errors import InputError
from refprior.models.formulas import Term, names_in
from refprior.models.names import alternatives
from refprior.numerics.arrays import Floats


class Variable(NamedTuple):
    """A parameter or an observable. An open end of its range is infinite.

    Attributes
    ----------
    bins, edges
        Its binning: equal bins over the range, unless the ``bins + 1`` edges are given.
    error
        From the last fit; 0 if there is none.
    """

    value: float
    low: float
    high: float
    constant: bool = False
    bins: int = 100
    edges: Floats | None = None
    error: float = 0.0

    def bin_edges(self) -> Floats:
        """The edges of its bins, equal or not."""
        return np.linspace(self.low, self.high, self.bins + 1) if self.edges is None else self.edges


class Category(NamedTuple):
    """A variable with named states, and the number of its present one."""

    states: Mapping[str, int]
    value: int
    constant: bool = False


class Expression(NamedTuple):
    """A function in closed form. Products and sums are chains of ``*`` and ``+`` over their operands."""

    term: Term


class Lookup(NamedTuple):
    """The content of the bin in which the arguments lie, and 0 outside all bins.

    Attributes
    ----------
    edges
        For each argument.
    values
        With one axis for each argument.
    order
        If not 0, the degree of the polynomial through the nearest bins' centres.
    """

    arguments: tuple[Term, ...]
    edges: tuple[Floats, ...]
    values: Floats
    order: int = 0


class PerBin(NamedTuple):
    """A `Lookup` whose contents are terms, with the last argument running fastest."""

    arguments: tuple[Term, ...]
    edges: tuple[Floats, ...]
    values: tuple[Term, ...]


class Spline(NamedTuple):
    """A curve through points. The cubic one is natural: it has no curvature at its ends."""

    argument: Term
    knots: Floats
    values: Floats
    kind: Literal["linear", "cubic", "akima"]


Rule: TypeAlias = Literal[
    "linear", "exponential", "parabolic", "polynomial", "polynomial factor", "linear factor", "combine"
]
"""How a `Variation` joins its sides. The first six are HistFactory's codes 0, 1, 2, 4p, 4 and 6.

"polynomial" is the template models' `Morph`; "polynomial factor" and "combine" are their `LogNormal`.
"linear", "parabolic" and "polynomial" add to the result so far, and the others multiply it.
"""


class Variation(NamedTuple):
    """The values that an `Interpolation` takes where its parameter is −1 and 1, not their ratios."""

    parameter: Term
    down: Term
    up: Term
    rule: Rule


class Interpolation(NamedTuple):
    """A nominal value, changed by each variation in turn. With ``floor``, it is not less than 0."""

    nominal: Term
    variations: tuple[Variation, ...]
    floor: bool = False


FAMILIES: Mapping[str, tuple[str, ...]] = {
    "gaussian": ("mean", "sigma"),
    "bifurcated_gaussian": ("mean", "sigma_low", "sigma_high"),
    "poisson": ("mean",),
    "gamma": ("shape", "scale", "location"),
    "lognormal": ("median", "kappa"),
    "exponential": ("slope",),
    "breit_wigner": ("mean", "width"),
    "voigt": ("mean", "sigma", "width"),
    "landau": ("location", "scale"),
    "crystal_ball": ("mean", "sigma", "alpha", "n"),
    "double_crystal_ball": ("mean", "sigma", "alpha_low", "n_low", "alpha_high", "n_high"),
    "bernstein": (),
    "chebyshev": (),
}
"""The parameters of each `Standard` family, as in `refprior.shapes` where that has the family.

The polynomials take ``coefficients`` instead. A log-normal's logarithm has the width ``|ln kappa|``.
"""


class Standard(NamedTuple):
    """One of the `FAMILIES`, in ``x``.

    In a constraint, the global observable may be ``x`` or a parameter such as the mean.

    Attributes
    ----------
    rounded
        A Poisson pdf rounds ``x`` down to a whole number.
    """

    family: str
    x: Term
    parameters: Mapping[str, Term]
    coefficients: tuple[Term, ...] = ()
    rounded: bool = False


class Uniform(NamedTuple):
    """A pdf that is flat in these variables."""

    variables: tuple[str, ...]


class Density(NamedTuple):
    """A pdf proportional to a term, which may name a `Lookup` or any other function.

    Attributes
    ----------
    extended
        It expects as many events as the term's integral.
    clipped
        Where the term is negative it counts as zero, as a bin of Combine's does.
    """

    term: Term
    extended: bool = False
    clipped: bool = False


class Histogram(NamedTuple):
    """A pdf whose probability in each bin is proportional to its content. Densities are what is interpolated.

    Attributes
    ----------
    extended
        It expects as many events as the contents' sum.
    """

    contents: Lookup | PerBin
    extended: bool = False


class Sum(NamedTuple):
    """A mixture of pdfs, each normalised.

    With a coefficient for each, they are yields, and the sum is extended. With one fewer, they are
    fractions, and the last pdf has the rest. With none, each pdf is extended and brings its own yield.
    """

    pdfs: tuple[str, ...]
    coefficients: tuple[Term, ...]


class Product(NamedTuple):
    """A product of pdfs, which is extended if one of them is.

    Attributes
    ----------
    conditional
        For a factor that is conditional: whether the variables listed are the only ones that it is
        normalised over (True) or those that it is not normalised over (False), and their names.
    integrated
        Whether it is to be integrated over the data's bins, however narrow they are.
    """

    pdfs: tuple[str, ...]
    conditional: Mapping[str, tuple[bool, tuple[str, ...]]] = {}
    integrated: bool = False


class Extended(NamedTuple):
    """A pdf with its expected number of events."""

    pdf: str
    events: Term


class Simultaneous(NamedTuple):
    """A pdf for each state of a category, by the state's name."""

    category: str
    pdfs: Mapping[str, str]


class Convolution(NamedTuple):
    """The convolution of two pdfs in the variable ``x``, with both taken beyond its range.

    Attributes
    ----------
    bins, buffer, order
        How the file's program approximates it: the points of its Fourier transform (0 if it uses none),
        the fraction of the range that pads them, and the degree of the interpolation between them.
    """

    x: str
    first: str
    second: str
    bins: int = 0
    buffer: float = 0.0
    order: int = 0


class Alternatives(NamedTuple):
    """Pdfs of which a category picks one by number.

    Attributes
    ----------
    penalty
        What each free parameter of the chosen pdf adds to −ln L.
    """

    category: str
    pdfs: tuple[str, ...]
    penalty: float


class Private(NamedTuple):
    """An object whose class has no formula in the file. A model that uses it is refused, unless it gets one.

    Attributes
    ----------
    members
        By their names in the class: nodes' names, numbers, or several of either.
    """

    class_name: str
    members: Mapping[str, Term | tuple[Term, ...]]
    is_pdf: bool


Function: TypeAlias = Expression | Lookup | PerBin | Spline | Interpolation
Pdf: TypeAlias = (
    Standard
    | Uniform
    | Density
    | Histogram
    | Sum
    | Product
    | Extended
    | Simultaneous
    | Convolution
    | Alternatives
)
Node: TypeAlias = Variable | Category | Function | Pdf | Private


class Data(NamedTuple):
    """Rows of values by variable; a category's column holds the numbers of its states.

    Attributes
    ----------
    weights
        The events in each row, if not one. Binned data often come as weighted rows at the bins' centres.
    edges
        For a histogram, those of each real variable. Its rows are then the bins' centres, with the last
        variable running fastest.
    global_observables
        Values that come with these data, and override those of the variables.
    variances
        Of a histogram's weights, if it has them.
    """

    columns: Mapping[str, Floats]
    weights: Floats | None = None
    edges: Mapping[str, Floats] | None = None
    global_observables: Mapping[str, float] = {}
    variances: Floats | None = None


class Configuration(NamedTuple):
    """A statistical model. What the file leaves unsaid is empty.

    Attributes
    ----------
    data
        The data set that belongs to it.
    prior
        A pdf that multiplies the likelihood in a Bayesian analysis.
    """

    pdf: str
    data: str | None = None
    parameters_of_interest: tuple[str, ...] = ()
    observables: tuple[str, ...] = ()
    global_observables: tuple[str, ...] = ()
    conditional_observables: tuple[str, ...] = ()
    prior: str | None = None


Item = TypeVar("Item")


class OnDemand(Mapping[str, Item], Generic[Item]):
    """Converts each item when it is first asked for, so that one which can't be read harms no other."""

    def __init__(self, names: Sequence[str], convert: Callable[[str], Item]) -> None:
        self._names, self._convert = dict.fromkeys(names), convert
        self._converted: dict[str, Item] = {}

    def __getitem__(self, name: str) -> Item:
        if name not in self._converted:
            if name not in self._names:
                raise KeyError(name)
            self._converted[name] = self._convert(name)
        return self._converted[name]

    def __contains__(self, name: object) -> bool:
        return name in self._names

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


@dataclass(frozen=True, eq=False)
class Graph:
    """One workspace. Asking for an item that can't be read raises `InputError`.

    Attributes
    ----------
    place
        What messages call it.
    attributes
        The flags of each node, such as "BinnedLikelihood" and "flatParam".
    sets, snapshots
        Named groups of nodes, and named values of variables.
    notes
        Sentences on how the file was read, to be shown with every result.
    """

    place: str
    nodes: Mapping[str, Node]
    data: Mapping[str, Data] = field(default_factory=dict)
    configurations: Mapping[str, Configuration] = field(default_factory=dict)
    attributes: Mapping[str, frozenset[str]] = field(default_factory=dict)
    sets: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    snapshots: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    notes: Sequence[str] = ()

    def node(self, name: str) -> Node:
        """The node of this name; raises `InputError` if there is none."""
        if name not in self.nodes:
            raise InputError(f"{self.place} has no object {name!r}; {alternatives(name, list(self.nodes))}")
        return self.nodes[name]

    def used_by(self, *names: str) -> list[str]:
        """These nodes and all that they depend on, each after its own inputs. A cycle is refused."""
        finished: dict[str, None] = {}
        path: dict[str | None, Iterator[str]] = {None: iter(names)}
        while path:
            current = next(reversed(path))
            name = next(path[current], None)
            if name is None:
                del path[current]
                if current is not None:
                    finished[current] = None
            elif name in path:
                raise InputError(f"{self.place}: {name!r} depends on itself; the file is damaged")
            elif name not in finished:
                path[name] = iter(inputs_of(self.node(name)))
        return list(finished)


def inputs_of(node: Node) -> tuple[str, ...]:
    """The names that a node refers to."""
    return names_in(*_terms_of(node))


def _terms_of(node: Node) -> Sequence[Term]:
    match node:
        case Expression(term) | Density(term) | Spline(term):
            return (term,)
        case Lookup(terms) | Uniform(terms) | Product(terms):
            return terms
        case PerBin(arguments, _, values):
            return arguments + values
        case Interpolation(nominal, variations):
            return (nominal, *(term for each in variations for term in (each.parameter, each.down, each.up)))
        case Standard(_, x, parameters, coefficients):
            return (x, *parameters.values(), *coefficients)
        case Histogram(contents):
            return _terms_of(contents)
        case Sum(pdfs, coefficients):
            return (*pdfs, *coefficients)
        case Extended(pdf, events):
            return (pdf, events)
        case Convolution(x, first, second):
            return (x, first, second)
        case Simultaneous(category, by_state):
            return (category, *by_state.values())
        case Alternatives(category, pdfs):
            return (category, *pdfs)
        case Private(_, members):
            groups = (member if type(member) is tuple else (member,) for member in members.values())
            return [term for group in groups for term in group if isinstance(term, str)]
    return ()
