"""ML-guided register allocation on an exact twin of LLVM 22's greedy allocator."""
