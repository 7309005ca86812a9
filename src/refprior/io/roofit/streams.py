"""Objects in ROOT's binary format, decoded by the class layouts that the file itself holds.

Nothing is decoded until it is asked for. A pointer is only a position, so cycles and long chains cost
nothing, and no code that the file holds is looked at.
"""

import functools
import re
import struct
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from refprior.errors import InputError
from refprior.io.root_records import Record

MOST_VALUES = 5_000_000
"""How many objects, members and elements of lists one record may decode to."""
BYTES_PER_VALUE = 256
"""How much of an array or a text counts as one."""

_MOST_DEPTH = 32
_COUNTED, _NEW_CLASS, _CLASS_TAG, _BY_MEMBER = 0x40000000, 0xFFFFFFFF, 0x80000000, 0x4000
_REFERENCED = 1 << 4
_MAP_OFFSET = 2

# ROOT's codes for the kinds of member. A fixed array adds 20 to a number's code, and a counted array 40.
_CODES = dict(zip((1, 2, 3, 4, 5, 6, 8, 9, 11, 12, 13, 14, 15, 16, 17, 18), "bhiqfidfBHIQIqQ?", strict=True))
_INT, _UNSIGNED, _POINTER, _STRING = 3, 13, 64, 65
_OBJECTS, _SURE_POINTERS, _POINTERS = (61, 62, 65, 66, 67, 81, 82, 85), (63, 68), (64, 69)
_NUMBERS = {
    "double": "d", "Double_t": "d", "float": "f", "Float_t": "f", "int": "i", "Int_t": "i",
    "unsignedint": "I", "UInt_t": "I", "bool": "?", "Bool_t": "?", "char": "b", "short": "h", "long": "q",
    "longlong": "q", "Long64_t": "q", "unsignedlong": "Q", "unsignedlonglong": "Q", "ULong64_t": "Q",
}  # fmt: skip
_ARRAYS = {"TArrayD": "d", "TArrayF": "f", "TArrayI": "i", "TArrayS": "h", "TArrayC": "b", "TArrayL64": "q"}
_FORMATS = {code: struct.Struct(">" + code) for code in "bhiqfdBHIQ?"}
_CONTAINER = re.compile(r"(vector|list|deque|(?:unordered_|multi)?(?:set|map)|pair)<(.*)>\*?")
# Bases without members of interest, some of which have no layout in the file.
_EMPTY = {"TObject", "RooPrintable", "RooAbsLValue", "RooAbsProxy", "RooDirItem", "RooWorkspaceHandle"}


class DamageError(Exception):
    """Bytes that are not what their layout says."""


class Member(NamedTuple):
    """One entry of a class's layout. A base has the type "BASE"; ``counter`` holds an array's length."""

    name: str
    type: str
    code: int = 0
    length: int = 0
    counter: str = ""


Layouts = Callable[[str, int, int | None], tuple[Member, ...]]
"""The members of a class, given its name, and its version or else its checksum."""


class Stored:
    """An object in a stream. Its members, and those of its bases, are found by name."""

    __slots__ = ("_bases", "_fault", "_members", "_start", "class_name", "stream")

    def __init__(self, stream: "Stream", class_name: str, start: int | None) -> None:
        self.stream, self.class_name, self._start = stream, class_name, start
        self._members: dict[str, Any] = {}
        self._bases: list[Stored] = []
        self._fault = ""

    def __getitem__(self, name: str) -> Any:
        if (holder := self._holder(name)) is None:
            raise DamageError(f"this version of {self.class_name} has no member {name}")
        return holder._members[name]

    def get(self, name: str, default: Any = None) -> Any:
        """A member that only some versions of the class have."""
        holder = self._holder(name)
        return default if holder is None else holder._members[name]

    @property
    def name(self) -> str:
        """The object's name."""
        return str(self["fName"])

    def is_a(self, class_name: str) -> bool:
        """Whether this is its class or one of its bases."""
        return any(part.class_name == class_name for part in self._parts())

    def members_above(self, *bases: str) -> dict[str, Any]:
        """The members that it does not owe to these base classes."""
        parts = list(self._parts(bases))
        if faults := [part._fault for part in parts if part._fault]:
            raise DamageError(faults[0])
        return {name: value for part in parts for name, value in part._members.items()}

    def _holder(self, name: str) -> "Stored | None":
        fault = ""
        for part in self._parts():
            if name in part._members:
                return part
            # A class that can't be decoded hides its bases' members, but for the name.
            if (fault := fault or part._fault) and name != "fName":
                break
        if fault:
            raise DamageError(fault)
        return None

    def _parts(self, without: tuple[str, ...] = ()) -> Iterator["Stored"]:
        waiting = [self]
        for _ in range(_MOST_DEPTH):
            if not waiting:
                return
            part = waiting.pop()
            if part._start is not None:
                part._decode(part._start)
            yield part
            waiting += [base for base in reversed(part._bases) if base.class_name not in without]
        raise DamageError(f"{self.class_name} has more than {_MOST_DEPTH} base classes")

    def _decode(self, start: int) -> None:
        self._start = None
        try:
            _Cursor(self.stream, start).fill(self)
        except BaseException as error:
            # Whatever went wrong, the members read so far must not be trusted later.
            known = isinstance(error, DamageError)
            self._members, self._fault = {}, str(error) if known else f"a {self.class_name} is damaged"
            if not known:
                raise


class Stream:
    """A record's bytes, and the objects found in them so far."""

    def __init__(self, record: Record, class_name: str, layouts: Layouts) -> None:
        self.content, self.layouts = record.content, layouts
        self.top = Stored(self, class_name, record.start)
        self.objects = {1: self.top, record.start + _MAP_OFFSET: self.top}
        self._allowance = MOST_VALUES

    def spend(self, values: int) -> None:
        """Count decoded values against the limit."""
        self._allowance -= values
        if self._allowance < 0:
            raise InputError(f"the workspace holds more than {MOST_VALUES:,} values, which is the limit")


class _Cursor:
    """A position in a stream, which moves on as it reads."""

    def __init__(self, stream: Stream, at: int) -> None:
        self.stream, self.content, self.at, self.depth = stream, stream.content, at, 0

    def skip(self, size: int) -> int:
        start, self.at = self.at, self.at + size
        if size < 0 or not 0 <= start <= self.at <= len(self.content):
            raise DamageError("an object runs past the end of its record")
        return start

    def number(self, code: str) -> Any:
        form = _FORMATS[code]
        return form.unpack_from(self.content, self.skip(form.size))[0]

    def numbers(self, code: str, size: int) -> Any:
        start = self.skip(size * _FORMATS[code].size)
        self.stream.spend((self.at - start) // BYTES_PER_VALUE)
        return np.frombuffer(self.content, ">" + code, size, start)

    def size(self) -> range:
        """The length of a list, whose elements take at least a byte each."""
        size = self.number("i")
        if not 0 <= size <= len(self.content) - self.at:
            raise DamageError("a list is longer than its record")
        self.stream.spend(size)
        return range(size)

    def text(self) -> str:
        size = self.number("B")
        size = self.number("i") if size == 255 else size
        start = self.skip(size)
        self.stream.spend(size // BYTES_PER_VALUE)
        return self.content[start : self.at].decode(errors="replace")

    def end(self) -> int | None:
        """Where the object that begins here ends, if it says so."""
        count = self.number("I")
        if count & _COUNTED:
            return int(self.at + (count & ~_COUNTED))
        self.at -= 4
        return None

    def jump(self, end: int) -> None:
        self.skip(end - self.at)

    def pointer(self) -> Stored | None:
        start, tag = self.at, self.number("I")
        if tag & _COUNTED:
            self.skip(tag & ~_COUNTED)
            tag = start + _MAP_OFFSET
        if tag and tag not in self.stream.objects:
            self.stream.objects[tag] = _Cursor(self.stream, tag - _MAP_OFFSET).pointed_at()
        return self.stream.objects.get(tag)

    def pointed_at(self) -> Stored:
        counted, tag = self.end() is not None, self.number("I")
        if not (counted and tag & _CLASS_TAG):
            raise DamageError("a pointer leads to no object")
        # The class's name stands here, or where the class was first used.
        at = self.at if tag == _NEW_CLASS else (tag & ~_CLASS_TAG) - _MAP_OFFSET + 4
        name = self.content[at : at + 256].partition(b"\0")[0]
        start = self.at + (len(name) + 1) * (tag == _NEW_CLASS)
        return Stored(self.stream, _plain(name.decode(errors="replace")), start)

    def value(self, kind: str) -> Any:
        if kind in _NUMBERS:
            return self.number(_NUMBERS[kind])
        if kind in ("string", "TString"):
            return self.text()
        if kind.endswith("*"):
            return self.pointer()
        if kind in _ARRAYS:
            return self.numbers(_ARRAYS[kind], self.number("i"))
        if (depth := self.depth) > _MOST_DEPTH:
            raise DamageError(f"objects are nested more than {_MOST_DEPTH} deep")
        self.depth += 1
        found = self.container(kind, False) if _CONTAINER.fullmatch(kind) else self.embedded(kind)
        self.depth = depth
        return found

    def embedded(self, kind: str) -> Stored:
        start = self.at
        if kind not in ("TObject", "TRef", "TMatrixTSym<double>") and (end := self.end()) is not None:
            self.jump(end)
            return Stored(self.stream, kind, start)
        stored = Stored(self.stream, kind, None)
        self.fill(stored)
        return stored

    def fill(self, stored: Stored) -> None:
        kind = stored.class_name
        if kind in ("TObject", "TRef"):
            self.skip(6)
            self.skip(2 * (bool(self.number("I") & _REFERENCED) or kind == "TRef"))
            return
        if kind == "TBasket":
            stored._members["content"] = self.basket()
            return
        if kind == "TMatrixTSym<double>":
            rows = self.embedded("TMatrixTBase<double>")["fNrows"]
            stored._members["upper"] = self.numbers("d", rows * (rows + 1) // 2)
            return
        end, version = self.end(), self.number("h")
        if kind in _LISTS:
            self.value("TObject")
            stored._members["items"] = _LISTS[kind](self, version)
            return
        # Classes with their own streamers are read as far as they are needed.
        beginning = _BEGINNINGS.get(kind)
        for member in beginning or self.layout(kind, version, end):
            self.member(stored, member)
        if not beginning and end not in (None, self.at):
            raise DamageError(f"a {kind} is not of the length that its layout gives")

    def layout(self, kind: str, version: int, end: int | None) -> tuple[Member, ...]:
        checked = version <= 0 and (end is None or end - self.at >= 4)
        return self.stream.layouts(kind, version, self.number("I") if checked else None)

    def member(self, stored: Stored, member: Member) -> None:
        name, kind, code, length, counter = member
        self.stream.spend(1 + length * (code > 60))
        value: Any
        if kind == "BASE":
            base = self.value(name)
            if isinstance(base, Stored) and name not in _EMPTY:
                stored._bases.append(base)
            return
        if code in _CODES:
            value = self.number(_CODES[code])
        elif code - 20 in _CODES:
            value = self.numbers(_CODES[code - 20], length)
        elif code - 40 in _CODES:
            size = stored._members.get(counter)
            if not isinstance(size, int):
                raise DamageError(f"the array {name} of {stored.class_name} has no length")
            value = self.numbers(_CODES[code - 40], size * bool(self.number("B")))
        elif code in _POINTERS:
            value = self.pointer()
        elif code in _OBJECTS or code in _SURE_POINTERS:
            kind = kind.rstrip("*")
            value = [self.value(kind) for _ in range(length)] if length else self.value(kind)
        else:
            value = self.enveloped(member)
        stored._members[name] = value

    def enveloped(self, member: Member) -> Any:
        """A string or container of the standard library; None for anything else."""
        end, version = self.end(), self.number("h")
        if end is None:
            raise DamageError(f"the member {member.name} has no length")
        value, kind = None, member.type.rstrip("*")
        if not (member.length or member.name in _UNUSED or self.at == end):
            if kind == "string":
                value = self.text()
            elif _CONTAINER.fullmatch(kind):
                value = self.container(kind, bool(version & _BY_MEMBER))
            if value is not None and self.at != end:
                raise DamageError(f"the member {member.name} is not of the length that its layout gives")
        self.jump(end)
        return value

    def container(self, kind: str, by_member: bool) -> Any:
        """An array of numbers, or a list. Maps are lists of pairs."""
        family, inner = _split(kind)
        if family == "pair":
            return tuple(map(self.value, inner[:2]))
        if family.endswith("map"):
            pair = inner[:2]
        elif inner[0] in _NUMBERS:
            return self.numbers(_NUMBERS[inner[0]], self.number("i"))
        else:
            pair = _split(inner[0])[1][:2] if by_member and inner[0].startswith("pair<") else ()
        if not by_member:
            return [tuple(map(self.value, pair)) if pair else self.value(inner[0]) for _ in self.size()]
        version = self.number("h")
        checksum = self.number("I") if version <= 0 else None
        size = self.size()
        if pair:
            return list(zip(*(self.column(part, size) for part in pair), strict=True))
        objects = [Stored(self.stream, inner[0], None) for _ in size]
        for member in self.stream.layouts(inner[0], version, checksum) if objects else ():
            if member.type == "string" or _CONTAINER.fullmatch(member.type):
                for stored, value in zip(objects, self.column(member.type, size), strict=True):
                    stored._members[member.name] = value
            elif member[:2] != ("RooPrintable", "BASE"):
                for stored in objects:
                    self.member(stored, member)
        return objects

    def column(self, kind: str, size: range) -> list[Any]:
        self.stream.spend(len(size))
        if size and (kind == "string" or _CONTAINER.fullmatch(kind)):
            self.skip(6)
        return [self.value(kind) for _ in size]

    def linked_list(self, version: int) -> list[Stored | None]:
        items = [self.pointer() for _ in self.size()]
        if version in (2, 3):
            self.text()
        return items

    def option_list(self, version: int) -> list[Stored | None]:
        self.text()
        return [(self.pointer(), self.text())[0] for _ in self.size()]

    def object_array(self, version: int) -> list[Stored | None]:
        self.text()
        size = self.size()
        self.skip(4)
        return [self.pointer() for _ in size]

    def basket(self) -> memoryview:
        """The entries of a tree's basket that was still in memory when it was written."""
        self.skip(4)
        wide = self.number("h") > 1000
        self.skip(8)
        key_length = self.number("h")
        self.skip(18 if wide else 10)
        for _ in ("class", "name", "title"):
            self.text()
        self.skip(10)
        entries, last, flag = self.number("i"), self.number("i"), self.number("b")
        if entries and flag % 10 == 1:
            self.numbers("i", self.number("i"))
        start = self.skip(last if flag == 1 or flag > 10 else 0)
        return memoryview(self.content)[start + key_length : self.at]


def _base(name: str) -> Member:
    return Member(name, "BASE")


_LISTS: Mapping[str, Callable[[_Cursor, int], list[Stored | None]]] = {
    "RooLinkedList": _Cursor.linked_list,
    "TList": _Cursor.option_list,
    "THashList": _Cursor.option_list,
    "TObjArray": _Cursor.object_array,
}
_BEGINNINGS: Mapping[str, tuple[Member, ...]] = {
    "TNamed": (_base("TObject"), Member("fName", "TString", _STRING)),
    "RooRealVar": (
        _base("RooAbsRealLValue"),
        *(Member(name, "double", 8) for name in ("_error", "_asymErrLo", "_asymErrHi")),
        Member("_binning", "RooAbsBinning*", _POINTER),
        Member("_sharedProp", "RooRealVarSharedProperties", _OBJECTS[0]),
    ),
    "RooCategory": (_base("RooAbsCategoryLValue"),),
    "RooAbsBinning": (_base("TNamed"),),
    "TStreamerInfo": (
        _base("TNamed"),
        Member("fCheckSum", "unsigned", _UNSIGNED),
        Member("fClassVersion", "int", _INT),
        Member("fElements", "TObjArray*", _POINTER),
    ),
    "TStreamerElement": (
        _base("TNamed"),
        *(Member(name, "int", _INT) for name in ("fType", "fSize", "fArrayLength", "fArrayDim")),
        Member("fMaxIndex", "int", _INT + 20, 5),
        Member("fTypeName", "TString", _STRING),
    ),
    "TStreamerBasicPointer": (
        _base("TStreamerElement"),
        Member("fCountVersion", "int", _INT),
        Member("fCountName", "TString", _STRING),
    ),
    "TStreamerSTLstring": (_base("TStreamerSTL"),),
} | {
    f"TStreamer{kind}": (_base("TStreamerElement"),)
    for kind in (
        "Base", "BasicType", "Loop", "Object", "ObjectAny", "ObjectPointer", "ObjectAnyPointer", "String",
        "STL",
    )
}  # fmt: skip
# ROOT omits the layout of this class of Combine's, which is known by its checksum.
_UNDESCRIBED: Mapping[tuple[str, int | None], tuple[Member, ...]] = {
    ("FastVerticalInterpHistPdfBase::Morph", 0x8B7954FF): tuple(
        Member(name, "FastTemplate", _OBJECTS[1]) for name in ("sum", "diff")
    )
}
# Containers that are never needed, and are often long.
_UNUSED = {"_cacheList", "_stringAttrib", "_ownedComponents", "_rangesPointerForIO"}


def layouts_in(record: Record) -> Layouts:
    """The layouts in a file's list of TStreamerInfo."""

    def none(kind: str, version: int, checksum: int | None) -> tuple[Member, ...]:
        raise DamageError(f"the file does not describe version {version} of the class {kind:.80}")

    described: dict[str, list[Stored]] = {}
    for info in Stream(record, "TList", none).top["items"]:
        if info is not None and info.class_name == "TStreamerInfo":
            described.setdefault(_plain(info.name), []).append(info)

    @functools.cache
    def layout(kind: str, version: int, checksum: int | None) -> tuple[Member, ...]:
        for info in described.get(kind, ()):
            if info["fCheckSum"] == checksum if checksum is not None else info["fClassVersion"] == version:
                return tuple(map(_member_of, items_of(info["fElements"])))
        return _UNDESCRIBED.get((kind, checksum)) or none(kind, version, checksum)

    return layout


def _member_of(element: Stored) -> Member:
    kind = _plain(element["fTypeName"])
    name = _plain(element.name) if kind == "BASE" else element.name
    return Member(
        name, kind, element["fType"], max(element["fArrayLength"], 0), element.get("fCountName", "")
    )


def items_of(collection: Any) -> list[Stored]:
    """The objects in any of ROOT's and RooFit's lists and sets."""
    if isinstance(collection, Stored) and collection.is_a("RooAbsCollection"):
        collection = collection["_list"]
    items = collection["items"] if isinstance(collection, Stored) else collection
    if not isinstance(items, list) or not all(isinstance(item, Stored) for item in items):
        raise DamageError("a list holds something that is not an object")
    return items


def _plain(kind: str) -> str:
    return re.sub(r"\bconst\b|\bstd::|\s", "", kind[:1000])


@functools.lru_cache(256)
def _split(kind: str) -> tuple[str, tuple[str, ...]]:
    """A container's name, and its template's arguments."""
    family, _, rest = kind.partition("<")
    arguments, depth = [""], 0
    for character in rest.rpartition(">")[0]:
        depth += (character == "<") - (character == ">")
        if character == "," and not depth:
            arguments.append("")
        else:
            arguments[-1] += character
    return family, tuple(arguments)
