"""LLVM's greedy register allocator, a file per stage."""
