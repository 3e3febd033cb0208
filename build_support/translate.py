"""Translate the hot modules to C: mypyc's own steps, with our passes between them."""

import collections
import os
import re
import sys
from pathlib import Path
from typing import Final

from mypy.build import BuildResult
from mypy.errors import CompileError
from mypy.fscache import FileSystemCache
from mypy.version import __version__ as mypy_version
from mypyc.analysis.capsule_deps import find_class_dependencies, find_implicit_op_dependencies
from mypyc.build import get_mypy_config
from mypyc.codegen.emit import Emitter
from mypyc.codegen.emitmodule import GroupGenerator, parse_and_typecheck
from mypyc.common import NATIVE_PREFIX, TOP_LEVEL_NAME
from mypyc.errors import Errors
from mypyc.ir.func_ir import FuncDecl, FuncIR
from mypyc.ir.module_ir import ModuleIR, ModuleIRs
from mypyc.irbuild.main import build_ir
from mypyc.irbuild.mapper import Mapper
from mypyc.namegen import NameGenerator
from mypyc.options import CompilerOptions
from mypyc.transform.borrow_generator_attrs import borrow_generator_attrs
from mypyc.transform.copy_propagation import do_copy_propagation
from mypyc.transform.exceptions import insert_exception_handling
from mypyc.transform.flag_elimination import do_flag_elimination
from mypyc.transform.lower import lower_ir
from mypyc.transform.refcount import insert_ref_count_opcodes
from mypyc.transform.spill import insert_spills
from mypyc.transform.uninit import insert_uninit_checks

from build_support import borrowing, calls, error_paths, vecs
from build_support.ir import expect

# The passes rely on mypyc's internals. Before raising this, compare `_lower` with its `compile_scc_to_ir`.
MYPY_VERSION: Final = "2.5.0"

_DEFINITION: Final = re.compile(
    r"^(?:static )?(\w[\w *]*?[ *\n](\w+)\([^\n;{]*\))\s\{\n(?:[^}\n].*\n|\n)*\}\n", re.M
)
_LIFE_CYCLE: Final = re.compile(r"\.tp_(?:dealloc|clear|traverse) = \(\w+\)(\w+),")


def translate(sources: list[Path], group: str) -> dict[str, str]:
    """By name: the headers, `hot.c`, `runtime.c`, and `glue.c`, which runs only on import or for Python's calls."""
    expect(mypy_version == MYPY_VERSION, f"mypy {MYPY_VERSION}, not {mypy_version}")
    options = CompilerOptions(group_name=group, include_runtime_files=True)
    checked, modules = _build_ir(sources, group, options)
    tracebacks = error_paths.Tracebacks()
    forwarding = _lower(list(modules.values()), options, tracebacks)
    paths = {name: checked.graph[name].xpath for name in modules}
    generator = GroupGenerator(
        modules, paths, group, dict.fromkeys(modules, group), NameGenerator([list(modules)]), options
    )
    files = {Path(name).name: text for name, text in generator.generate_c_for_modules()}
    emitter = Emitter(generator.context)
    functions = [function for module in modules.values() for function in module.functions]
    names = {function: emitter.native_function_name(function.decl) for function in functions}
    cold = {names[each] for each in functions if each.name == TOP_LEVEL_NAME or each.decl in forwarding}
    small = {names[each] for each in calls.small_functions(functions)}
    [whole] = [name for name in files if name.endswith(".c")]
    files |= _split(files.pop(whole), set(names.values()) - cold, cold, small)
    files["glue.c"] += tracebacks.to_c(emitter, paths)
    return files


def _build_ir(sources: list[Path], group: str, options: CompilerOptions) -> tuple[BuildResult, ModuleIRs]:
    # Without these, mypy would check the whole package and whichever libraries happen to be installed.
    flags = ["--config-file=", "--no-site-packages", "--ignore-missing-imports", "--follow-imports=silent"]
    flags += [f"--cache-dir={os.devnull}", "--shadow-file", f"{sources[0].parts[0]}/__init__.pyi", os.devnull]
    files = FileSystemCache()
    hot, _, mypy_options = get_mypy_config([*flags, *map(str, sources)], None, options, files)
    try:
        checked = parse_and_typecheck(hot, mypy_options, options, [(hot, group)], files)
    except CompileError as error:
        sys.exit("\n".join(error.messages))
    checked.manager.errors.set_file("<mypyc>", module=None, scope=None, options=mypy_options)
    names = sorted(source.module for source in hot)
    errors = Errors(mypy_options)
    trees = [checked.files[name] for name in names]
    modules = build_ir(
        trees, checked.graph, checked.types, Mapper(dict.fromkeys(names, group)), options, errors
    )
    if errors.num_errors:
        sys.exit("\n".join(errors.new_messages()))
    return checked, modules


def _lower(
    modules: list[ModuleIR], options: CompilerOptions, tracebacks: error_paths.Tracebacks
) -> set[FuncDecl]:
    """Returns the functions that do nothing but call their twins."""

    def functions() -> list[tuple[ModuleIR, FuncIR]]:
        return [(module, function) for module in modules for function in module.functions]

    applied = collections.Counter[str]()
    for _, function in functions():
        insert_uninit_checks(function, False)
        applied["a method to call directly"] += calls.make_direct(function)
        applied["a bounds check"] += vecs.shorten_bounds_checks(function)
    forwarding = calls.return_flags(modules)
    applied["a function that returns a number"] = len(forwarding)
    # Without the GIL, another thread could overwrite anything at any time.
    if not options.target_python.free_threaded:
        applied["a reference to borrow"] += borrowing.borrow(modules)

    generators = {owner.env_user_function: owner for module in modules for owner in module.classes}
    for module, function in functions():
        insert_exception_handling(function, False)
        if function in generators:
            borrow_generator_attrs(function, generators[function])
        insert_ref_count_opcodes(function)
        if function in generators:
            insert_spills(function, generators[function])
        lower_ir(function, options)
        module.dependencies.update(find_implicit_op_dependencies(function) or ())
        do_copy_propagation(function, options)
        do_flag_elimination(function, options)
        applied["an item of a vec"] += vecs.separate_items(function)
        applied["an operation of a vec"] += vecs.inline_operations(function)
        applied["a vec to release after an error"] += error_paths.release_out_of_line(function)
        applied["an entry of a traceback"] += tracebacks.number_lines(function)
    for module in modules:
        for owner in module.classes:
            module.dependencies.update(find_class_dependencies(owner) or ())
    for what, count in applied.items():
        expect(count, f"to find {what}")
    return forwarding


def _split(text: str, native: set[str], cold: set[str], small: set[str]) -> dict[str, str]:
    """Move the native functions to a file of their own, and with them what makes and frees objects."""
    runtime, quote, text = text.partition('#include "')
    text = re.sub(r"^static (?=CPyVTableItem \w+\[|size_t \w+_offset_table\[)", "", quote + text, flags=re.M)
    tables = re.findall(r"^(?:CPyVTableItem|size_t) \w+\[\d+\];\n", text, re.M)
    life_cycle = set(_LIFE_CYCLE.findall(text))
    expect(tables and life_cycle, "classes with tables of methods and destructors")
    hot: dict[str, str] = {}
    declarations = [f"extern {table}" for table in tables]

    def move(match: re.Match[str]) -> str:
        name = match[2]
        if name in cold or not (name.startswith(NATIVE_PREFIX) or name in life_cycle):
            return match[0]
        hot[name] = ("ALWAYS_INLINE " if name in small else "") + match[0].removeprefix("static ")
        declarations.append(match[1] + ";\n")
        return declarations[-1]

    glue = _DEFINITION.sub(move, text)
    missing = (native | life_cycle) - set(hot)
    expect(not missing, f"definitions of {sorted(missing)}")
    libraries = "".join(
        f"#include <{name}.h>\n" for name in re.findall(r"<(\S+_(?:api|extra_ops))\.c>", runtime)
    )
    start = f'#include <Python.h>\n#include <CPy.h>\n{libraries}#include "inline.h"\n'
    own_headers = re.findall(r'^#include "__native\w+\.h"\n', glue, re.M)
    parts = [start, *own_headers, *declarations, *hot.values()]
    return {"runtime.c": runtime, "glue.c": start + glue, "hot.c": "".join(parts)}
