// The 64-bit word in which every value travels, and the few patterns of it that are not values.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define MILLRACE_SHARED __host__ __device__ __forceinline__
#define MILLRACE_SHARED_CALL __host__ __device__ __noinline__ inline
#else
#define MILLRACE_SHARED inline __attribute__((always_inline))
#define MILLRACE_SHARED_CALL inline __attribute__((noinline, flatten))
#endif

namespace millrace {

using Word = int64_t;
using Int128 = __int128;
using Uint128 = unsigned __int128;

// 256 patterns are reserved: as a float they are signalling NaNs, and as Bytes longer than any value. A stored
// value that happens to be one of them is treated as unfit, so the choice affects speed only.
//
// Everything above kNull is *poison*: a value that the device could not compute. Poison flows through expressions
// as an error would, is dropped where PostgreSQL would not have evaluated the operand, and hands its row back to
// the backend when it reaches a filter or a sink.
inline constexpr Word kNull = 0x7FF7'D1CE'5EED'0000;
inline constexpr Word kUnfit = kNull + 1;
inline constexpr Word kUnanswered = kNull + 2;  // it waits for PostgreSQL's answer to a question
inline constexpr Word kFirstLateValue = kNull + 3;

MILLRACE_SHARED bool is_special(Word word) { return static_cast<uint64_t>(word) - kNull < 256; }
MILLRACE_SHARED bool is_poison(Word word) { return static_cast<uint64_t>(word) - kUnfit < 255; }
MILLRACE_SHARED Word fit(Word value) { return is_special(value) ? kUnfit : value; }

// A value that does not fit a word is a 48-bit address under a 16-bit length. Between processes the address is an
// offset into the buffer that carries the word.
struct Bytes {
  const uint8_t* data;
  uint32_t size;
};

inline constexpr uint32_t kMaxBytes = 32'700;
inline constexpr Word kAddressMask = (Word{1} << 48) - 1;

MILLRACE_SHARED uint32_t size_of(Word word) { return static_cast<uint64_t>(word) >> 48; }
MILLRACE_SHARED size_t offset_of(Word word) { return word & kAddressMask; }
MILLRACE_SHARED Word offset_word(size_t offset, uint32_t size) {
  return static_cast<Word>(offset | uint64_t{size} << 48);
}
MILLRACE_SHARED Word bytes_word(const void* data, uint32_t size) {
  return offset_word(reinterpret_cast<uintptr_t>(data), size);
}
MILLRACE_SHARED Bytes bytes_of(Word word) { return {reinterpret_cast<const uint8_t*>(offset_of(word)), size_of(word)}; }

// Moves a Bytes word from one copy of its buffer to another. An offset is an address in a buffer at null.
MILLRACE_SHARED Word rebase(Word word, const void* from, const void* to) {
  if (is_special(word)) return word;
  return static_cast<Word>(word - reinterpret_cast<uintptr_t>(from) + reinterpret_cast<uintptr_t>(to));
}

// From an address of any alignment.
template <class T>
MILLRACE_SHARED T read_as(const uint8_t* data) {
  T value;
  __builtin_memcpy(&value, data, sizeof value);
  return value;
}

MILLRACE_SHARED double float_of(Word word) {
  double value;
  __builtin_memcpy(&value, &word, sizeof value);
  return value;
}

MILLRACE_SHARED Word float_word(double value) {
  Word word;
  __builtin_memcpy(&word, &value, sizeof word);
  return word;
}

// The 16 bytes behind a wide numeric or an interval. An interval keeps PostgreSQL's layout.
struct Cell {
  uint64_t low;
  int64_t high;
};

// A numeric of any display scale: mantissa / 10^scale. Its cell holds the mantissa above an 8-bit scale.
struct Wide {
  Int128 mantissa;
  int scale;
};

inline constexpr int kWideBits = 119;
inline constexpr int kMaxWideScale = 76;

MILLRACE_SHARED Cell cell_of(Wide value) {
  const Uint128 packed = static_cast<Uint128>(value.mantissa) << 8 | static_cast<uint8_t>(value.scale);
  return {static_cast<uint64_t>(packed), static_cast<int64_t>(packed >> 64)};
}

MILLRACE_SHARED Wide wide_of(Cell cell) {
  const auto packed = static_cast<Int128>(static_cast<Uint128>(cell.high) << 64 | cell.low);
  return {packed >> 8, static_cast<int>(cell.low & 0xFF)};
}

// A wide mantissa is summed as two limbs, the lower of this many bits.
inline constexpr int kLimbBits = 60;

template <class T>
MILLRACE_SHARED constexpr T round_up(T value, size_t multiple) {
  return static_cast<T>((value + multiple - 1) / multiple * multiple);
}

}  // namespace millrace
