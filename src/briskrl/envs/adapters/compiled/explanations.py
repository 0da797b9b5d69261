"""Turns Numba's account of what it can't compile into a line, a cause and a way out."""

import linecache
import re
from collections.abc import Collection
from pathlib import Path

_PLACE = re.compile(r'File "(.+?)", line (\d+)|\bat (\S.*?) \((\d+)\)')
_FROM_OUTSIDE = "From outside, it can read only numbers, tuples, NumPy arrays and functions."
_WHAT_WORKS = "Use numbers, loops, `math`, and NumPy's basic functions on arrays."
_CAUSES = {
    r"NameError: name '(\w+)' is not defined": "`{0}` is not defined.",
    r"Untyped global name '(\w+)': Cannot determine Numba type of <class '(?:[\w.<>]*\.)?(\w+)'>": (
        f"`{{0}}` is a {{1}}, which compiled code can't use. {_FROM_OUTSIDE}"
    ),
    r"The use of a reflected (\w+).*?variable '(\w+)'": (
        "`{1}` is a {0}, which compiled code can't read from outside. Make it a tuple or an array."
    ),
    r"Field '(\w+)' was not found in record with fields \((.*?),?\)": (
        "there is no field '{0}'. The fields are {1}."
    ),
    r"Unknown attribute '(\w+)' of type rng": (
        "`rng` has no `{0}` here. It has random, uniform, integers, normal, choice, shuffle, "
        "permutation, and the usual distributions of one number."
    ),
    r"Unknown attribute '(\w+)' of type Module\(<module '([\w.]+)'": (
        f"Numba has no `{{1}}.{{0}}`. {_WHAT_WORKS}"
    ),
    r"Unknown attribute '(\w+)' of type (.+)": "{1} has no `{0}` in compiled code.",
    r"Can't unify return type from the following types: (.+)": (
        "its `return` lines give different kinds of value: {0}. Make them alike."
    ),
    r"Cannot unify (.+) and (.+) for '(\w+)": (
        "`{2}` holds {0} on one path and {1} on another. A variable must keep one type."
    ),
    r"Cannot infer the type of variable '(\w+)'": (
        "the type of what `{0}` holds can't be told. Use an array, such as np.zeros(n)."
    ),
    r"found for signature:\s+>>> (?:static_)?[gs]etitem\(([^\n]*)\)": (
        "it can't be indexed, or assigned to, with these types: {0}. An index must be an integer, "
        "as int(x) gives, and a field's name must be written out."
    ),
    r"found for signature:\s+>>> ([^\n]*)": f"Numba can't work out {{0}}. {_WHAT_WORKS}",
    r"unsupported opcode \((\w+)\)": (
        "it uses a part of Python that Numba lacks ({0}), such as an import, a class, or a change "
        "to a global. Keep all that changes in `state`."
    ),
}
_TYPES = {
    r"Record\([^()]*\)": "record",
    r"(?:readonly |unaligned )*array\((\w+), (\d)d, \w\)": r"a \2-D array of \1",
    r"nestedarray\((\w+), \([^()]*\)\)": r"an array of \1",
    r"Literal\[(\w+)\]\([^()]*\)": r"\1",
    r"unicode_type": "str",
    r"UniTuple\((\w+) x (\d+)\)": r"a tuple of \2 \1",
}


def plainly(text: str) -> str:
    """With simpler names for Numba's types."""
    for pattern, simpler in _TYPES.items():
        text = re.sub(pattern, simpler, text)
    return text


def explained(error: Exception, files: Collection[str]) -> str:
    """`files` hold the user's functions. Numba names the innermost place first."""
    text = plainly(re.sub(r"\x1b\[\d+m", "", str(error)))
    # Numba's reasons for rejecting its own candidates come after the call that failed.
    found = [(m, cause) for pattern, cause in _CAUSES.items() if (m := re.search(pattern, text))]
    if found:
        match, cause = min(found, key=lambda pair: pair[0].start())
        cause = cause.format(*match.groups())
    else:
        lines = (line.strip() for line in text.splitlines())
        cause = next((x for x in lines if x and not x.startswith("Failed in")), repr(error))
    named = {Path(file).resolve(): file for file in files}
    for place in _PLACE.finditer(text):
        path, number = Path(place[1] or place[3]).resolve(), int(place[2] or place[4])
        if path in named:
            source = linecache.getline(named[path], number).strip()
            return f"{path.name}, line {number}: {cause}" + f"\n    {source}" * bool(source)
    return cause
