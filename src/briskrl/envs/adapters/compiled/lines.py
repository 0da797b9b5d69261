"""Makes compiled code say at which line of the user's source it raised.

Only the paths that raise are touched, so a step that goes well pays nothing.
"""

import ctypes
import random
from pathlib import Path
from typing import Any

import numpy as np
from llvmlite import binding, ir  # type: ignore[import-untyped]
from numba import types
from numba.core import cgutils, compiler, compiler_machinery, errors, lowering, typed_passes
from numba.core import ir as numba_ir

_SYMBOL, _LINE = "briskrl_line_that_raised", ctypes.c_char_p()
binding.add_symbol(_SYMBOL, ctypes.addressof(_LINE))
_UNSEEDED = "it draws from a global generator, which no seed reaches here. Draw from `rng`."


def take_line() -> str | None:
    """As "file.py, line 7", if compiled code has raised since the last call."""
    line, _LINE.value = _LINE.value, None
    return line.decode() if line else None


class _Lower(lowering.Lower):
    def lower_inst(self, inst: Any) -> None:
        own: Any = self
        value: Any = getattr(inst, "value", None)
        is_assignment = isinstance(inst, numba_ir.Assign)
        if is_assignment and getattr(own.typeof(inst.target.name), "pymod", 0) in (
            random,
            np.random,
        ):
            raise errors.UnsupportedError(_UNSEEDED, inst.loc)
        first, count = own.builder.block, len(own.builder.function.blocks)
        super().lower_inst(inst)  # type: ignore[no-untyped-call]
        callee = own.typeof(value.func.name) if getattr(value, "op", "") == "call" else None
        # One of the user's own functions has noted a line that is nearer to the cause.
        if isinstance(inst, numba_ir.Return) or isinstance(callee, types.Dispatcher):
            return
        for block in (first, *own.builder.function.blocks[count:]):
            if isinstance(block.terminator, ir.Ret):
                self._note(block, f"{Path(inst.loc.filename).name}, line {inst.loc.line}")

    def _note(self, block: Any, line: str) -> None:
        own: Any = self
        module, builder = own.builder.module, ir.IRBuilder()
        place = module.globals.get(_SYMBOL) or ir.GlobalVariable(module, cgutils.voidptr_t, _SYMBOL)
        builder.position_before(block.terminator)
        builder.store(own.context.insert_const_string(module, line), place)


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)  # type: ignore[no-untyped-call]
class _Lowering(typed_passes.NativeLowering):
    _name = "lowering_with_lines"
    lowering_class = _Lower


class CompilerWithLines(compiler.Compiler):
    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()  # type: ignore[no-untyped-call]
        pipeline.passes = [
            (_Lowering if each is typed_passes.NativeLowering else each, purpose)
            for each, purpose in pipeline.passes
        ]
        pipeline.finalize()
        return [pipeline]
