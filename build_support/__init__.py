"""How setup.py compiles the hot modules: mypyc, with a few passes of ours over its IR. See docs/building.md."""
