; What a profile-guided build leaves in the IR: entry counts, one of them zero, and extreme branch weights.
; It suits any -mtriple.

declare i64 @work(i64)

define i64 @hot(ptr %values, i64 %count, i64 %scale) !prof !0 {
entry:
  br label %loop
loop:
  %index = phi i64 [ 0, %entry ], [ %next, %latch ]
  %sum = phi i64 [ 0, %entry ], [ %total, %latch ]
  %address = getelementptr i64, ptr %values, i64 %index
  %value = load i64, ptr %address
  %negative = icmp slt i64 %value, 0
  br i1 %negative, label %rare, label %latch, !prof !2
rare:
  %mended = call i64 @work(i64 %value)
  br label %latch
latch:
  %term = phi i64 [ %value, %loop ], [ %mended, %rare ]
  %scaled = mul i64 %term, %scale
  %total = add i64 %sum, %scaled
  %next = add i64 %index, 1
  %done = icmp eq i64 %next, %count
  br i1 %done, label %exit, label %loop, !prof !3
exit:
  ret i64 %total
}

define i64 @never_called(i64 %a, i64 %b) !prof !1 {
  %first = call i64 @work(i64 %a)
  %second = call i64 @work(i64 %b)
  %sum = add i64 %first, %second
  %result = mul i64 %sum, %a
  ret i64 %result
}

!0 = !{!"function_entry_count", i64 9000000000}
!1 = !{!"function_entry_count", i64 0}
!2 = !{!"branch_weights", i32 0, i32 4294967295}
!3 = !{!"branch_weights", i32 1, i32 4000000000}
