"""How one kernel calls another: it links in a private copy, which is optimised only there.

Numba would optimise each callee and make machine code of it, and then do both again in each caller.
It would also leave the copy a weak symbol, so the first one that the process loaded would serve
every caller, and rounding would depend on which kernels were cached.
"""

import functools
import inspect
from typing import Any

from llvmlite.binding import Linkage
from numba import types
from numba.core import codegen, compiler
from numba.core.registry import CPUDispatcher
from numba.core.typing.templates import AbstractTemplate


class _Library(codegen.JITCodeLibrary):
    def _finalize_final_module(self) -> None:
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal
        super()._finalize_final_module()


class _Callee(codegen.JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class SelfContainedCompiler(compiler.Compiler):
    def compile_extra(self, func: Any) -> Any:
        kind = _Callee if self.state.flags.no_compile else _Library
        self.state.library = kind(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(func)


class Linked(CPUDispatcher):
    @functools.cached_property
    def _numba_type_(self) -> Any:
        """What other kernels see in its place."""
        own: Any = self
        signature, compiled = inspect.signature(own.py_func), functools.cache(self._as_callee)

        class Template(AbstractTemplate):
            key = own.py_func

            def generic(self, given: Any, keywords: Any) -> Any:
                kinds = tuple(map(types.unliteral, signature.bind(*given, **keywords).args))
                return compiled(kinds).signature.replace(pysig=signature)

        return types.Function(Template)

    def _as_callee(self, kinds: tuple[Any, ...]) -> Any:
        own: Any = self
        flags: Any = compiler.Flags()
        own.targetdescr.options.parse_as_flags(flags, own.targetoptions)
        flags.no_compile = flags.no_cpython_wrapper = True
        contexts = own.typingctx, own.targetctx
        result = SelfContainedCompiler(*contexts, None, kinds, None, flags, {}).compile_extra(
            own.py_func
        )
        own.targetctx.insert_user_function(own.py_func, result.fndesc, [result.library])
        return result
