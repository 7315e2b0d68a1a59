// Room for the strings that a run makes. They last until its batch ends, and are copied by whatever keeps them.
#pragma once

#include "kernels/atomics.h"

namespace millrace::kernels {

struct Arena {
  uint8_t* base;
  uint64_t size;
  uint64_t* used;  // it passes the size by what was asked for and refused

  // Null if there is no room, or no value may be so long.
  MILLRACE_SHARED uint8_t* take(uint64_t bytes) const {
    if (bytes > kMaxBytes - sizeof(uint32_t)) return nullptr;
    const uint64_t padded = round_up(bytes + 1, 8);
#ifdef __CUDA_ARCH__
    const uint64_t at = atomic_add(*used, padded);
#else
    // On the CPU a run has one thread.
    const uint64_t at = *used;
    *used += padded;
#endif
    return at + padded <= size ? base + at : nullptr;
  }

  // write(sink) is called twice, to measure and then to write, and may give up by returning false.
  template <class Write>
  MILLRACE_SHARED Word build(Write write) const {
    Sink sink{nullptr, 0};
    if (!write(sink) || (sink = {take(sink.size), 0}).to == nullptr) return kUnfit;
    write(sink);
    return bytes_word(sink.to, sink.size);
  }

  struct Sink {
    uint8_t* to;
    uint32_t size;

    MILLRACE_SHARED void put(uint32_t byte) {
      if (to != nullptr) to[size] = static_cast<uint8_t>(byte);
      ++size;
    }
    MILLRACE_SHARED void put(Bytes bytes) {
      for (uint32_t i = 0; to != nullptr && i < bytes.size; ++i) to[size + i] = bytes.data[i];
      size += bytes.size;
    }
    MILLRACE_SHARED void put(const char* text) {
      while (*text != 0) put(*text++);
    }
    // With zeroes before it, up to that width.
    MILLRACE_SHARED void put_number(uint64_t number, uint32_t width) {
      uint32_t digits = 1;
      for (uint64_t rest = number; rest >= 10; rest /= 10) ++digits;
      digits = digits < width ? width : digits;
      for (uint32_t i = digits; to != nullptr && i-- > 0; number /= 10) to[size + i] = '0' + number % 10;
      size += digits;
    }
  };
};

}  // namespace millrace::kernels
