#include "extension/compiler/numeric.h"

extern "C" {
#include "libpq/pqformat.h"
}

namespace millrace {
namespace {

constexpr uint32_t kBase = 10'000;
constexpr int kNegative = 0x4000;

// A numeric's base-10,000 digits, without zeroes at either end.
class Digits {
 public:
  Digits(Exact value, int scale) : negative_(static_cast<int64_t>(value.limbs[3]) < 0) {
    constexpr uint32_t kPowers[] = {1, 1000, 100, 10};
    Uint128 carry = negative_ ? kPowers[scale % 4] : 0;
    for (uint64_t& limb : value.limbs) {
      carry += Uint128{negative_ ? ~limb : limb} * kPowers[scale % 4];
      limb = static_cast<uint64_t>(carry);
      carry >>= 64;
    }
    while ((value.limbs[1] | value.limbs[2] | value.limbs[3]) != 0) {
      Uint128 rest = 0;
      for (size_t i = value.limbs.size(); i-- > 0;) {
        rest = rest << 64 | value.limbs[i];
        value.limbs[i] = static_cast<uint64_t>(rest / kBase);
        rest %= kBase;
      }
      digits_[--begin_] = static_cast<int16>(rest);
    }
    for (uint64_t rest = value.limbs[0]; rest != 0; rest /= kBase) digits_[--begin_] = static_cast<int16>(rest % kBase);
    if (begin_ < end_) weight_ = end_ - begin_ - 1 - (scale + 3) / 4;
    while (end_ > begin_ && digits_[end_ - 1] == 0) --end_;
  }

  std::span<const int16> digits() const { return {digits_ + begin_, digits_ + end_}; }
  int weight() const { return weight_; }
  bool negative() const { return negative_; }

 private:
  static constexpr int kMost = 20;

  bool negative_;
  int16 digits_[kMost] = {};
  int begin_ = kMost;
  int end_ = kMost;
  int weight_ = 0;
};

void send_variable(StringInfo out, const Exact& mantissa, int scale) {
  const Digits number(mantissa, scale);
  pq_writeint32(out, number.digits().size());
  pq_writeint32(out, number.weight());
  pq_writeint32(out, number.negative() ? kNegative : 0);
  pq_writeint32(out, scale);
  for (const int16 digit : number.digits()) pq_writeint16(out, digit);
}

}  // namespace

Exact::Exact(Int128 value)
    : limbs{static_cast<uint64_t>(value), static_cast<uint64_t>(value >> 64), static_cast<uint64_t>(value >> 127),
            static_cast<uint64_t>(value >> 127)} {}

Exact::Exact(Int128 high, Int128 low) : Exact(low) {
  const Exact upper(high);
  Uint128 carry = 0;
  for (size_t i = 0; i < limbs.size(); ++i) {
    carry += Uint128{limbs[i]} + (upper.limbs[i] << kLimbBits | (i > 0 ? upper.limbs[i - 1] >> (64 - kLimbBits) : 0));
    limbs[i] = static_cast<uint64_t>(carry);
    carry >>= 64;
  }
}

// The bytes are those that PostgreSQL would make, down to its choice of the short header.
Datum make_numeric(const Exact& mantissa, int scale) {
  const Digits number(mantissa, scale);
  const bool is_short = scale <= 63 && number.weight() >= -64 && number.weight() <= 63;
  const size_t size = VARHDRSZ + (is_short ? 2 : 4) + number.digits().size_bytes();
  void* result = palloc(size);
  SET_VARSIZE(result, size);
  auto* words = reinterpret_cast<uint16*>(VARDATA(result));
  if (is_short) {
    *words++ = 0x8000 | (number.negative() ? 0x2000 : 0) | scale << 7 | (number.weight() & 0x7F);
  } else {
    *words++ = (number.negative() ? kNegative : 0) | scale;
    *words++ = number.weight();
  }
  std::ranges::copy(number.digits(), words);
  return PointerGetDatum(result);
}

Datum serialize_state(NumericState state, const NumericSums& sums) {
  constexpr int kRoom = 200;
  StringInfoData out{static_cast<char*>(palloc(kRoom)), VARHDRSZ, kRoom, 0};
  pq_writeint64(&out, sums.count);
  send_variable(&out, sums.sum, sums.scale);
  if (state == NumericState::kPolynomial || state == NumericState::kVariance)
    send_variable(&out, sums.squares, 2 * sums.scale);
  if (state == NumericState::kAverage || state == NumericState::kVariance) {
    pq_writeint32(&out, sums.scale);
    pq_writeint64(&out, sums.count);
    for (int i = 0; i < 3; ++i) pq_writeint64(&out, 0);  // NaNs and infinities were handed back
  }
  return PointerGetDatum(pq_endtypsend(&out));
}

}  // namespace millrace
