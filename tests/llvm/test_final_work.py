"""Final work counts what runs, in graphs whose frequencies can be worked out by hand."""

import pytest

from regalloc_ml import Settings, WorkWeights, capture, compare

pytestmark = pytest.mark.llvm

# With these, the blocks and their order stay as they are written.
AS_WRITTEN = ["-O2", "-disable-block-placement", "-disable-branch-fold", "-disable-tail-duplicate"]
HEAD = """
target triple = "x86_64-unknown-linux-gnu"
!0 = !{!"branch_weights", i32 9, i32 1}
!1 = !{!"branch_weights", i32 1, i32 1}
"""


def final_work(tmp_path, body, weights):
    (tmp_path / "f.ll").write_text(f"{HEAD}define void @f(ptr %p, i32 %n) nounwind {{{body}}}\n")
    capture([tmp_path / "f.ll"], tmp_path, AS_WRITTEN)
    compared = compare([tmp_path], ["random"], backend="llvm", settings=Settings(weights=weights), workers=1)
    return compared.scores("heuristic", "all")[0]


def test_a_loop_with_two_entries_runs_as_often_as_its_branches_say(tmp_path):
    body = """
      %starts = icmp eq i32 %n, 0
      br i1 %starts, label %first, label %second, !prof !1
    first:
      store volatile i32 1, ptr %p
      %a = load volatile i32, ptr %p
      %goes_on = icmp eq i32 %a, 5
      br i1 %goes_on, label %second, label %end, !prof !0
    second:
      %b = load volatile i32, ptr %p
      %goes_back = icmp eq i32 %b, 7
      br i1 %goes_back, label %first, label %end, !prof !1
    end:
      ret void
    """
    # first = 0.5 + 0.5 second, and second = 0.5 + 0.9 first.
    assert final_work(tmp_path, body, WorkWeights(0, 0, 1)) == pytest.approx(0.75 / 0.55)


def test_the_jump_after_a_branch_runs_only_when_that_is_not_taken(tmp_path):
    body = """
      br label %loop
    end:
      ret void
    loop:
      %a = load volatile i32, ptr %p
      %again = icmp eq i32 %a, 5
      br i1 %again, label %loop, label %end, !prof !0
    """
    # A jump into the loop, ten times a load, a comparison and a branch, a jump out of it, and the return.
    assert final_work(tmp_path, body, WorkWeights(1, 0, 0)) == pytest.approx(33, rel=1e-3)
