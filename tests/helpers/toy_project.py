"""A project of two files for `optimize`, with one hot static function that is short of registers."""

import subprocess
from pathlib import Path

import pytest

import regalloc_ml as ra

NEEDS = [
    pytest.mark.llvm,
    pytest.mark.needs(
        "make", "cc", "libclang-rt", "llvm-profdata", "llvm-objcopy", "llvm-size", "llvm-objdump"
    ),
]

HOT = """\
static volatile unsigned long sink;
__attribute__((noinline)) static unsigned long seldom(unsigned long x) { sink = x; return x * 5 + 1; }
__attribute__((noinline)) static unsigned long mix(unsigned long seed, int rounds) {
  unsigned long v[15];
  for (int i = 0; i < 15; i++) v[i] = seed * (i + 3);
  for (int round = 0; round < rounds; round++) {
#pragma unroll
    for (int i = 0; i < 9; i++) v[i] += v[(i + 4) % 9] >> 3 ^ round;
    if ((v[0] & 31) == 0) {
      v[9] += seldom(v[10]);
#pragma unroll
      for (int i = 10; i < 15; i++) v[i] ^= v[i - 1] + v[i - 9];
    }
  }
  for (int i = 1; i < 15; i++) v[0] ^= v[i];
  return v[0];
}
unsigned long hot(unsigned long seed, int rounds) { return mix(seed, rounds) + mix(seed + 1, rounds); }
int cold(int x) { return x * 3; }
"""
MAIN = """\
#include <stdio.h>
#include <stdlib.h>
unsigned long hot(unsigned long, int);
int main(int count, char **words) { printf("%lu\\n", hot(count, count > 1 ? atoi(words[1]) : 5000)); }
"""
MAKEFILE = "CFLAGS = -O2\napp: main.o hot.o\n\t$(CC) $(CFLAGS) $^ -o $@\nclean:\n\trm -f app *.o\n"


def make_toy(folder):
    folder.mkdir(parents=True)
    for name, text in (("hot.c", HOT), ("main.c", MAIN), ("Makefile", MAKEFILE)):
        (folder / name).write_text(text)
    return folder


def optimize(project, build="make", run="./app", **options):
    options = {"budget": 4, "pairs": 6, "count": False, "workers": 1, **options}
    return ra.optimize(build, run, project / "tuning", cwd=project, **options)


def shell(command, folder, check=True):
    finished = subprocess.run(command, shell=True, cwd=folder, capture_output=True, text=True)
    assert not (check and finished.returncode), finished.stdout + finished.stderr
    return finished


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def code_of(llvm, file):
    """Its instructions, without the paths around them."""
    words = [llvm.llc.with_name("llvm-objdump"), "-d", file]
    return subprocess.check_output(words, text=True).partition("Disassembly")[2]


def is_instrumented(file):
    return b"__llvm_prf" in Path(file).read_bytes()
