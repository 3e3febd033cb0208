// A coroutine that resumes in the middle of a loop and a try block, and the thunks of virtual inheritance.
#include "../pressure.h"

#include <coroutine>

struct Task {
  struct promise_type {
    long value;
    Task get_return_object() { return {}; }
    std::suspend_always initial_suspend() { return {}; }
    std::suspend_always final_suspend() noexcept { return {}; }
    std::suspend_always yield_value(long given) { return value = given, std::suspend_always(); }
    void return_void() {}
    void unhandled_exception();
  };
};

struct Next {
  bool await_ready();
  std::coroutine_handle<> await_suspend(std::coroutine_handle<>);
  long await_resume();
  ~Next();
};

Task generate(volatile long *memory, int count) {
  EIGHT(LOAD, 0) EIGHT(LOAD, 1) EIGHT(LOAD, 2)
  while (count--) {
    try {
      EIGHT(STIR, 1) EIGHT(STIR, 2)
      co_yield v11;
      v22 += co_await Next{};
    } catch (int code) {
      v03 += code;
    }
  }
  EIGHT(STORE, 1) EIGHT(STORE, 2)
}

struct Base {
  virtual long measure(long, ...);
  long size;
};

struct Derived : virtual Base {
  long measure(long, ...) override;
};

long Derived::measure(long scale, ...) {
  static Next once;
  thread_local long calls = once.await_resume();
  return scale * size + calls++;
}
