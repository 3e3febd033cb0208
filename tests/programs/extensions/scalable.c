// AArch64's SVE, whose predicated instructions overwrite a source, and SME2, whose register tuples may be strided.
#include "../pressure.h"

#include <arm_sme.h>

long work(long);

__attribute__((target("sve2"))) void predicated(float *memory, long count) {
  svbool_t all = svptrue_b32();
#define FETCH(row, column) svfloat32_t z##row##column = svld1_vnum(all, memory, 8 * row + column);
  EACH(FETCH)
  for (long i = 0; i < count; i += svcntw()) {
    svbool_t active = svwhilelt_b32(i, count);
#define BLEND(row, column) z##row##column = svmla_x(active, z4##column, z0##column, z##row##column);
#define DIVIDE(row, column) z##row##column = svdiv_x(active, svmax_x(active, z1##column, z2##column), z3##column);
    EIGHT(BLEND, 2) EIGHT(DIVIDE, 4) EIGHT(BLEND, 3)
    if (i == 128) work(i);
  }
#define PUT(row, column) svst1_vnum(all, memory, 8 * row + column, z##row##column);
  EACH(PUT)
}

__attribute__((target("sme2"))) __arm_new("za") __arm_locally_streaming void strided(float *memory, long count) {
  svcount_t all = svptrue_c32();
  for (long i = 0; i < count; i++) {
    svfloat32x4_t a = svld1_x4(all, memory + i), b = svld1_x4(all, memory + 2 * i);
    svfloat32x4_t c = svld1_x4(all, memory + 3 * i), d = svld1_x4(all, memory + 5 * i);
#define TRANSPOSE(k) svmla_za32_vg1x4(k, svcreate4(svget4(a, k), svget4(b, k), svget4(c, k), svget4(d, k)), svget4(a, 0));
    TRANSPOSE(0) TRANSPOSE(1) TRANSPOSE(2) TRANSPOSE(3)
    if (i == 9) work(i);
    svmopa_za32_m(0, svptrue_b32(), svptrue_b32(), svget4(a, 1), svget4(b, 2));
  }
  svst1(all, memory, svread_za32_f32_vg1x4(0));
}
