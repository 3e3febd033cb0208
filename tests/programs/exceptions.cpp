// Values that live into landing pads, through cleanups and across a rethrow.
#include "pressure.h"

long may_throw(long);
void release(long) noexcept;

struct Guard {
  long handle;
  ~Guard() { release(handle); }
};

void catch_in_loop(volatile long *memory, int count) {
  EACH(LOAD)
  for (int i = 0; i < count; i++) {
    try {
      Guard guard{v01};
      v00 += may_throw(v11);
      EACH(STIR)
      v22 += may_throw(v33);
    } catch (long code) {
      v44 += code;
    } catch (...) {
      EACH(STORE)
      throw;
    }
  }
  EACH(STORE)
}

double nested_cleanups(long first, long second, double scale) {
  Guard outer{may_throw(first)};
  Guard inner{may_throw(second)};
  if (outer.handle == inner.handle) throw scale;
  return scale * may_throw(first + second);
}

long terminates(long value) noexcept { return may_throw(value) + value; }
