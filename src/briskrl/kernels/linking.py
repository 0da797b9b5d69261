"""Makes a kernel's results independent of which other kernels the process has loaded.

Numba copies each callee into its caller and optimises it again there, which can reorder its sums.
The copy is a weak symbol, so the first one that the process loaded would serve every caller: the
callee's own code in a run that compiles, and some caller's copy in a run that loads the cache.
"""

from typing import Any

from llvmlite.binding import Linkage
from numba.core import codegen, compiler


class _Library(codegen.JITCodeLibrary):
    def _finalize_final_module(self) -> None:
        # Callers link to a copy that is made and kept here. It stays weak, so duplicates merge.
        self._finalized = True
        self._get_module_for_linking()
        for function in self._final_module.functions:
            if function.linkage == Linkage.linkonce_odr:
                function.linkage = Linkage.internal
        super()._finalize_final_module()


class SelfContainedCompiler(compiler.Compiler):
    """Each kernel calls its own copies. They are made private after all optimisation."""

    def compile_extra(self, func: Any) -> Any:
        self.state.library = _Library(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(func)
