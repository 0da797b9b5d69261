"""Calls through function pointers, and named tuples that are passed by reference.

Numba compiles a kernel again for each type of argument, and optimises every callee again inside
each caller. A call through a pointer does neither. Addresses are only ever arguments, so the cache
holds none.
"""

import functools
import zlib
from collections.abc import Callable
from typing import Annotated, Any

import numba
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, lower_getattr_generic, models, register_model

from briskrl.core.arrays import Bools, Doubles, Floats, Ints
from briskrl.kernels.jit import kernel
from briskrl.kernels.simd import intrinsic

_cgutils: Any = cgutils  # which has no annotations

VECTOR, MATRIX, TABLE = types.float32[::1], types.float32[:, ::1], types.int64[:, ::1]
Vector = Annotated[Floats, VECTOR]
Matrix = Annotated[Floats, MATRIX]
Table = Annotated[Ints, TABLE]
Flags = Annotated[Bools, types.boolean[:, ::1]]
Matrices = Annotated[Floats, types.float32[:, :, ::1]]
Indices = Annotated[Ints, types.int64[::1]]
DoubleVector = Annotated[Doubles, types.float64[::1]]
DoubleMatrix = Annotated[Doubles, types.float64[:, ::1]]
_SCALARS = {int: types.int64, float: types.float64, bool: types.boolean}


class Reference(types.Type):
    """The address of a named tuple. A kernel reads its fields as it would the tuple's."""

    def __init__(self, target: Any) -> None:
        super().__init__(f"&{target.instance_class.__name__}{zlib.crc32(str(target).encode())}")
        self.target = target

    @property
    def key(self) -> Any:
        return self.target

    def field(self, name: str) -> Any:
        kind = self.target[self.target.fields.index(name)]
        return Reference(kind) if isinstance(kind, types.BaseNamedTuple) else kind


register_model(Reference)(models.OpaqueModel)


@infer_getattr
class _Fields(AttributeTemplate):
    key = Reference

    def generic_resolve(self, reference: Reference, name: str) -> Any:  # type: ignore[override]
        return reference.field(name) if name in reference.target.fields else None


@lower_getattr_generic(Reference)  # type: ignore[no-untyped-call, untyped-decorator]
def _read_field(context: Any, builder: Any, reference: Reference, address: Any, name: str) -> Any:
    whole = builder.bitcast(address, context.get_value_type(reference.target).as_pointer())
    place = _cgutils.gep_inbounds(builder, whole, 0, reference.target.fields.index(name))
    kind = reference.field(name)
    if isinstance(kind, Reference):
        return builder.bitcast(place, address.type)
    if not isinstance(kind, types.Array):
        return builder.load(place)
    # The tuple's owner keeps the array alive, so threads need not share a reference count.
    array = context.make_array(kind)(context, builder, builder.load(place))
    array.meminfo, array.parent = array.meminfo.type(None), array.parent.type(None)
    return array._getvalue()


def reference_to(fields: type) -> Reference:
    """For a named tuple that is annotated with numbers, the arrays above, or other such tuples."""

    def kind_of(hint: Any) -> Any:
        if hasattr(hint, "_fields"):
            return reference_to(hint).target
        return _SCALARS[hint] if isinstance(hint, type) else hint.__metadata__[0]

    kinds = [*map(kind_of, fields.__annotations__.values())]
    return Reference(types.BaseTuple.from_types(kinds, fields))  # type: ignore[no-untyped-call]


def reader(reference: Reference) -> Callable[[int], Any]:
    """Makes the function by which a kernel reads a `Packed` tuple of that type at its address."""

    def at(typing: Any, address: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.inttoptr(arguments[0], _cgutils.voidptr_t)

        return reference(types.intp), emit

    return intrinsic(at)


@intrinsic
def call(typing: Any, address: Any, arguments: Any) -> Any:
    """Calls a kernel that returns nothing, with named tuples by reference. No type is checked."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> None:
        kinds, values = [*arguments], _cgutils.unpack_tuple(builder, given[1])
        for k, kind in enumerate(kinds):
            if isinstance(kind, types.BaseNamedTuple):
                place = _cgutils.alloca_once_value(builder, values[k])
                kinds[k], values[k] = Reference(kind), builder.bitcast(place, _cgutils.voidptr_t)
        convention = context.call_conv
        pointer = convention.get_function_type(types.none, kinds).as_pointer()
        callee = builder.inttoptr(given[0], pointer)
        status, _ = convention.call_function(builder, callee, types.none, kinds, values)
        with _cgutils.if_unlikely(builder, status.is_error):
            convention.return_status_propagate(builder, status)

    return types.void(types.intp, arguments), emit


@intrinsic
def copy_bytes(typing: Any, target: Any, source: Any, count: Any) -> Any:
    """From one address to another. It serves arrays of any type, so it compiles once."""

    def emit(context: Any, builder: Any, signature: Any, given: Any) -> None:
        pointers = (builder.inttoptr(address, _cgutils.voidptr_t) for address in given[:2])
        _cgutils.raw_memcpy(builder, *pointers, given[2], 1)

    return types.void(types.intp, types.intp, types.intp), emit


def address_of(function: Any, *kinds: Any) -> int:
    """Of a kernel, compiled for arguments of those Numba types."""
    function.compile(kinds)
    compiled = function.overloads[kinds]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


@intrinsic
def _on_heap(typing: Any, fields: Any) -> Any:
    """Copies a tuple into new memory. Returns that, its address, and a checksum of the type."""
    checksum = zlib.crc32(f"{fields.instance_class}{fields}".encode())
    result = types.Tuple([types.MemInfoPointer(types.voidptr), types.intp, types.intp])  # type: ignore[no-untyped-call]

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        number, layout = functools.partial(context.get_constant, types.intp), arguments[0].type
        memory = context.nrt.meminfo_alloc(builder, number(context.get_abi_sizeof(layout)))
        start = context.nrt.meminfo_data(builder, memory)
        builder.store(arguments[0], builder.bitcast(start, layout.as_pointer()))
        address = builder.ptrtoint(start, _cgutils.intp_t)
        return context.make_tuple(builder, result, [memory, address, number(checksum)])

    return result(fields), emit


@functools.cache
def _packer(fields: type) -> Callable[[Any], tuple[object, int, int]]:
    """A kernel for each class: Numba can't load a cache that names a class which is gone."""

    def pack(fields: Any) -> Any:
        return _on_heap(fields)

    pack.__module__, pack.__qualname__ = fields.__module__, f"pack_{fields.__name__}"
    return kernel(pack)


_references: dict[int, Reference] = {}  # by checksum, since Numba's types are slow to find and hash
_addresses: dict[tuple[object, int], int] = {}


class Packed:
    """A named tuple of arrays, numbers and such tuples, which is at `address` while this lives."""

    def __init__(self, fields: Any, expected: Reference | None = None) -> None:
        self._fields = fields
        self._memory, self.address, self._checksum = _packer(fields.__class__)(fields)
        if (kind := _references.get(self._checksum)) is None:
            kind = _references[self._checksum] = Reference(numba.typeof(fields))  # type: ignore[no-untyped-call]
        assert expected is None or expected is kind, f"{kind.target} is not as annotated"

    def taken_by(self, function: Any, leading: tuple[Any, ...]) -> int:
        """The address of a kernel that always takes those types, and then this."""
        if (key := (function, self._checksum)) not in _addresses:
            _addresses[key] = address_of(function, *leading, _references[self._checksum])
        return _addresses[key]
