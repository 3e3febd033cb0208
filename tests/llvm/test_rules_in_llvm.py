"""Rules in a compiler: on every route of `cc`, as a plugin, and as exported C++ in LLVM's own model runner."""

import shlex
import subprocess
from pathlib import Path

import pytest
from cc_runs import SOURCES, run
from hazard_samples import BUSY
from rule_samples import observations_for, random_rule

import regalloc_ml as ra
from regalloc_ml.commands.cc.identity import cache_identity
from regalloc_ml.training.export import cpp

pytestmark = pytest.mark.llvm

# Constructs the runner as LLVM's advisors do. It reads observations until they end, and prints each answer.
ADVISOR = """
#include "llvm/Analysis/ReleaseModeModelRunner.h"
#include "llvm/IR/LLVMContext.h"
#include <cstdio>
#include <map>
namespace evict {{
#include "evict/model.inc"
}}
namespace priority {{
#include "priority/model.inc"
}}
using llvm::TensorSpec;
template <class Model, class Answer> void serve(std::vector<TensorSpec> Specs, const char *Name) {{
  llvm::LLVMContext Context;
  llvm::ReleaseModeModelRunner<Model> Runner(Context, Specs, Name);
  for (;;) {{
    for (size_t I = 0; I < Specs.size(); ++I)
      if (!std::fread(Runner.getTensorUntyped(I), Specs[I].getTotalTensorBufferSize(), 1, stdin)) return;
    std::printf("%.17g\\n", double(Runner.template evaluate<Answer>()));
  }}
}}
int main(int, char **Words) {{
  if (Words[1][0] == 'e') serve<evict::Model, int64_t>({{{evict}}}, "index_to_evict");
  else serve<priority::Model, float>({{{priority}}}, "priority");
}}
"""


@pytest.fixture(autouse=True)
def _folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def compiled(command, policy=None, **options):
    words = [*map(str, command), "-o", "out.o"]
    assert (ra.launch(words, policy, strict=True, **options) if policy else subprocess.call(words)) == 0
    return Path("out.o").read_bytes()


@pytest.mark.filterwarnings("ignore:the priorities of")
def test_a_generated_rule_gives_one_object_on_every_route_and_as_a_plugin(llvm):
    evict, priority = (random_rule(kind, 1, parts=8).partition("=")[2] for kind in ("evict", "priority"))
    Path("my.rule").write_text(
        f"evict = {evict}\npriority = li_size * ({priority.replace('li_size ==', 'li_size % 7 ==')})"
    )
    command = [llvm.clang, "-O2", "-c", SOURCES / "hash.c"]
    objects = {
        compiled(command, "my.rule", route=route, note=print) for route in ("apply", "plugin", "channel")
    }
    ra.plugin("my.rule", "rule.so")
    assert objects == {compiled([*command, "-fplugin=./rule.so"])} != {compiled(command)}


def test_a_build_depends_on_the_file_and_a_cache_on_its_meaning(llvm):
    def identity(text):
        Path("my.rule").write_text(text)
        return cache_identity(ra.Allocator(ra.resolve_policy("my.rule")), None, None, "plugin")

    assert (
        identity("callee_saved = column # one")
        == identity("callee_saved=column")
        != identity("callee_saved = -saving_work * column")
    )
    Path("busy.c").write_text(BUSY)
    notes = []
    compiled([llvm.clang, "-O2", "-MD", "-c", "busy.c"], "my.rule", verbose=True, note=notes.append)
    assert notes[-1].startswith("route plugin") and "my.rule" in Path("out.d").read_text()


def test_the_exported_cpp_answers_in_llvms_model_runner(llvm):
    rule = ra.Rule("\n".join(random_rule(kind, 2) for kind in ("evict", "priority")))
    specs = {}
    for kind, model in rule.models.items():
        Path(kind).mkdir()
        cpp.write_cpp(model, Path(kind))
        specs[kind] = ", ".join(
            f'TensorSpec::createSpec<{spec.type}>("{spec.name}", {{{", ".join(map(str, spec.shape))}}})'
            for spec in model.signature
        )
    Path("advisor.cpp").write_text(ADVISOR.format(**specs))
    flags = [
        word for option in ("--cxxflags", "--ldflags", "--libs") for word in shlex.split(llvm.config(option))
    ]
    built = run(
        llvm.clangxx, "advisor.cpp", *flags, "-ffp-contract=off", f"-Wl,-rpath,{llvm.config('--libdir')}"
    )
    assert built.returncode == 0, built.stderr
    for kind, model in rule.models.items():
        records, runner = observations_for(model.signature, 150), model.interpreter(model.signature)
        printed = subprocess.check_output(["./a.out", kind], input=records.tobytes())
        assert list(map(float, printed.split())) == [runner.choose(each.tobytes()) for each in records]
