; Symbols with spaces, quotes, a slash and non-ASCII letters, one that is not UTF-8 and two with no name.
; It suits any -mtriple.

define i64 @"with space"(i64 %a, i64 %b) {
  %sum = add i64 %a, %b
  ret i64 %sum
}

define i64 @"quote\22 and 'tick' \5C"(i64 %a) {
  %result = call i64 @"with space"(i64 %a, i64 1)
  %product = mul i64 %result, %a
  ret i64 %product
}

define i64 @"../gr\C3\B6\C3\9Fe<b>,\E9\96\A2\E6\95\B0"(i64 %a) {
  %result = call i64 @0(i64 %a, i1 true)
  ret i64 %result
}

define i64 @"gr\F6\DFe"(i64 %a) {
  %result = call i64 @1(i64 %a)
  %sum = add i64 %result, %a
  ret i64 %sum
}

define internal i64 @0(i64 %a, i1 %defined) noinline {
entry:
  br i1 %defined, label %compute, label %join
compute:
  %twice = call i64 @"with space"(i64 %a, i64 %a)
  br label %join
join:
  %result = phi i64 [ %twice, %compute ], [ undef, %entry ]
  ret i64 %result
}

define internal i64 @1(i64 %a) noinline {
  %square = mul i64 %a, %a
  ret i64 %square
}
