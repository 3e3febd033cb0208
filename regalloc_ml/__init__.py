"""ML-guided register allocation on an exact twin of LLVM 22's greedy allocator.

The names in `__init__.pyi` are the public interface, which docs/api.md describes. Each is imported on first use,
because `regalloc-ml cc` starts once for every file of a build.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
