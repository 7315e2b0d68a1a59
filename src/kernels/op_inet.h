// Operators on the payloads of inet and cidr values.
#pragma once

#include "kernels/op_text.h"

namespace millrace::kernels {

struct Inet {
  uint32_t family;
  uint32_t bits;  // of the network
  Bytes address;

  MILLRACE_SHARED explicit Inet(Word value) : family(0), bits(0), address{} {
    const auto [data, size] = bytes_of(value);
    if (size < 2 || size != (data[0] == kVersion4 ? 6 : 18) || data[1] > 8 * (size - 2)) return;
    family = data[0];
    bits = data[1];
    address = {data + 2, size - 2};
  }

  MILLRACE_SHARED bool is_sound() const { return address.size > 0; }

  // Of one family, as far as both networks go.
  MILLRACE_SHARED int compare_networks(const Inet& other) const {
    const uint32_t common = bits < other.bits ? bits : other.bits;
    const int side = compare_prefixes(address.data, other.address.data, common / 8);
    if (side != 0 || common % 8 == 0) return side;
    const uint32_t spare = 8 - common % 8;
    return three_way(address.data[common / 8] >> spare, other.address.data[common / 8] >> spare);
  }

 private:
  static constexpr uint8_t kVersion4 = 2;
};

namespace op {

MILLRACE_SHARED_CALL Word inet_compare(Word left, Word right, Extra) {
  const Inet a(left);
  const Inet b(right);
  if (!a.is_sound() || !b.is_sound()) return kUnfit;
  if (a.family != b.family) return three_way(a.family, b.family);
  if (const int side = a.compare_networks(b); side != 0) return side;
  return a.bits != b.bits ? three_way(a.bits, b.bits)
                          : compare_prefixes(a.address.data, b.address.data, a.address.size);
}

// The immediate is a Subnet.
MILLRACE_SHARED_CALL Word inet_relation(Word left, Word right, Extra extra) {
  const Inet a(left);
  const Inet b(right);
  if (!a.is_sound() || !b.is_sound()) return kUnfit;
  const auto wanted = static_cast<Subnet>(extra.immediate);
  const bool is_small_enough = wanted == Subnet::kOverlaps || a.bits + (wanted == Subnet::kWithinOrEqual) > b.bits;
  return a.family == b.family && is_small_enough && a.compare_networks(b) == 0;
}

}  // namespace op
}  // namespace millrace::kernels
