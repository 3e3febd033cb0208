// The C++ samples' array and error. The standard library's would put its code into the traces.
#ifndef BUFFER_H
#define BUFFER_H

#include "sample.h"

struct Error {
  const char *what;
  long detail;
};

// Owns a zeroed array of plain values.
template <typename T> class Buffer {
public:
  explicit Buffer(size_t size) : items_(static_cast<T *>(calloc(size + 1, sizeof(T)))), size_(size) {
    if (!items_) throw Error{"out of memory", static_cast<long>(size)};
  }
  Buffer(Buffer &&other) noexcept : items_(other.items_), size_(other.size_) { other.items_ = nullptr; }
  ~Buffer() { free(items_); }

  size_t size() const { return size_; }
  T *begin() const { return items_; }
  T *end() const { return items_ + size_; }
  T &operator[](size_t index) const { return items_[index]; }
  T &at(size_t index) const {
    if (index >= size_) throw Error{"index out of range", static_cast<long>(index)};
    return items_[index];
  }

private:
  T *items_;
  size_t size_;
};

template <typename T> T smaller(T left, T right) { return right < left ? right : left; }
template <typename T> T larger(T left, T right) { return left < right ? right : left; }

#endif
