"""The C++ that we load into a compiler, and how it is built."""
