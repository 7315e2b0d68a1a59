// The CPU's loops over the commonest columns: integers, short decimals and short strings, in tuples for which a
// Shortcut holds. They keep all that they need in registers, and leave any other row to value_of(), which remains the
// definition.
#pragma once

#include <algorithm>
#include <bit>
#include <cstring>
#include <span>

#include "kernels/tuple.h"

namespace millrace::kernels {

class PlainColumn {
 public:
  PlainColumn(const Column& column, const Shortcut& way) : column_(column), way_(way) {}

  // `rows` is as a batch's view, of at most kMostRows. A row's cursor is the low half of its place. Calls other(row)
  // for each row that it does not decode.
  template <class Rows, class Place, class Other>
  void decode(Rows rows, std::span<const Word> tuples, Place* places, Word* out, Other other) const {
    uint16_t missed[kMostRows];
    const Arrays<Place> arrays{tuples, places, out, missed};
    uint32_t count = 0;
    if (way_.leg_count == 0) return rows.each_in_turn(other);
    if (column_.form == Form::kDecimal && way_.length < 0) {
      count = choose_walk(rows, arrays, ShortDecimal(column_.scale));
    } else if (column_.form == Form::kPayload && column_.path == 0 && way_.length < 0) {
      count = choose_walk(rows, arrays, ShortPayload());
    } else if (column_.form == Form::kInteger && way_.length == 4) {
      count = choose_walk(rows, arrays, Integer<int32_t>());
    } else if (column_.form == Form::kInteger && way_.length == 8) {
      count = choose_walk(rows, arrays, Integer<int64_t>());
    } else {
      return rows.each_in_turn(other);
    }
    for (const uint32_t row : std::span(missed, count)) other(row);
  }

  static constexpr uint32_t kMostRows = 512;

 private:
  template <class Place>
  struct Arrays {
    std::span<const Word> tuples;
    Place* places;
    Word* out;
    uint16_t* missed;
  };

  // These read the value at `at`, which may be past the tuple's end.
  template <class Stored>
  struct Integer {
    bool operator()(Bytes tuple, uint32_t at, Word& value) const {
      if (at + sizeof(Stored) > tuple.size) return false;
      value = read_as<Stored>(tuple.data + at);
      return sizeof(Stored) < sizeof(Word) || !is_special(value);
    }
  };

  struct ShortPayload {
    bool operator()(Bytes tuple, uint32_t at, Word& value) const {
      if (!is_short_varlena(tuple, at) || at + (tuple.data[at] >> 1) > tuple.size) return false;
      value = bytes_word(tuple.data + at + 1, (tuple.data[at] >> 1) - 1);
      return true;
    }
  };

  // Of up to four digits in base 10,000, without a branch that depends on how many.
  class ShortDecimal {
   public:
    explicit ShortDecimal(uint32_t scale)
        : header_(scale < 64 ? 0x8000 | scale << 7 : ~0U),
          fraction_((scale + 3) / 4 + 1),
          unit_(kUnits[scale % 4]),
          reciprocal_((uint64_t{unit_} << 32) / 10'000 + 1) {}

    bool operator()(Bytes tuple, uint32_t at, Word& value) const {
      if (at + 3 > tuple.size) return false;
      const uint32_t first = tuple.data[at];
      const uint32_t header = read_as<uint16_t>(tuple.data + at + 1);
      const uint32_t count = (first >> 2) - 1;
      const uint32_t end = at + (first >> 1);
      // The digits that it would have with its trailing zeroes.
      const uint32_t places = (header & 0x3F) - (header & 0x40) + fraction_;
      if (((first & 3) != 3) | ((header & 0xDF80) != header_) | (count > places) | (places > 4) | (end > tuple.size))
        return false;
      // The tuple's own header comes before it, so these eight bytes are the tuple's.
      const uint64_t digits = read_as<uint64_t>(tuple.data + end - 8) >> (32 - 8 * count) >>
                              (32 - 8 * count) << (32 - 8 * places) << (32 - 8 * places);
      const uint64_t whole = ((digits & 0xFFFF) * 10'000 + (digits >> 16 & 0xFFFF)) * 10'000 + (digits >> 32 & 0xFFFF);
      const auto mantissa = static_cast<Word>(whole * unit_ + ((digits >> 48) * reciprocal_ >> 32));
      value = (header & 0x2000) != 0 ? -mantissa : mantissa;
      return true;
    }

   private:
    static constexpr uint32_t kUnits[] = {10'000, 10, 100, 1000};

    uint32_t header_;
    uint32_t fraction_;
    uint32_t unit_;  // the last digit counts for less than this
    uint64_t reciprocal_;
  };

  // What follows a varlena, up to the next one or the column.
  struct Hop {
    uint32_t ahead = 1;
    uint32_t aligned = ~0U;
    uint32_t bytes = 0;

    // From the varlena's last byte.
    uint32_t from(uint32_t at) const { return ((at + ahead) & aligned) + bytes; }
  };

  static constexpr uint32_t kMostHops = 8;

  // A walk past few varlenas is unrolled: its loops would cost more than its work.
  template <uint32_t kVarlenas>
  struct ShortWalk {
    Hop hops[kVarlenas + 1];

    template <uint32_t kPassed = 0>
    bool operator()(Bytes tuple, uint32_t& at) const {
      at = hops[kPassed].from(kPassed == 0 ? at - 1 : at);
      if constexpr (kPassed < kVarlenas) {
        if (at >= tuple.size) return false;
        // A header that is even, or 1, makes this large.
        const uint32_t payload = std::rotr(tuple.data[at] - 3U, 1);
        at += payload;
        return payload <= INT8_MAX && operator()<kPassed + 1>(tuple, at);
      }
      return true;
    }
  };

  template <uint32_t kVarlenas = 0, class Rows, class Place, class Read>
  uint32_t unroll(const Hop* hops, uint32_t varlenas, Rows rows, Arrays<Place> arrays, Read read) const {
    if constexpr (kVarlenas + 1 < kMostHops) {
      if (varlenas > kVarlenas) return unroll<kVarlenas + 1>(hops, varlenas, rows, arrays, read);
    }
    ShortWalk<kVarlenas> walk;
    std::copy_n(hops, kVarlenas + 1, walk.hops);
    return run(rows, arrays, read, walk);
  }

  template <class Rows, class Place, class Read>
  uint32_t choose_walk(Rows rows, Arrays<Place> arrays, Read read) const {
    const std::span legs(way_.legs, way_.leg_count);
    Hop hops[kMostHops];
    uint32_t varlenas = 0;
    const bool is_short = std::ranges::all_of(legs, [&](const Leg& leg) {
      if ((varlenas += leg.varlenas) >= kMostHops || (leg.varlenas == 0 && &leg != legs.data())) return false;
      hops[varlenas] = {leg.padding_mask + 1U, ~uint32_t{leg.padding_mask}, leg.bytes};
      return true;
    });
    if (is_short) return unroll(hops, varlenas, rows, arrays, read);
    return run(rows, arrays, read, [legs](Bytes tuple, uint32_t& at) {
      for (const Leg leg : legs) {
        if (!leg.pass(tuple, at)) return false;
      }
      return true;
    });
  }

  template <class Rows, class Place, class Read, class Walk>
  uint32_t run(Rows rows, Arrays<Place> arrays, Read read, Walk walk) const {
    return way_.from == 0 ? run_from<true>(rows, arrays, read, walk) : run_from<false>(rows, arrays, read, walk);
  }

  template <bool kFromStart, class Rows, class Place, class Read, class Walk>
  __attribute__((noinline, flatten)) uint32_t run_from(Rows rows, Arrays<Place> arrays, const Read read,
                                                       const Walk walk) const {
    const Cursor from = cursor_at(way_.from, 0);
    const uint32_t to = way_.to;
    const Word* tuples = arrays.tuples.data();
    // The first walk is the one that waits for memory. The next batch's first tuples mostly lie a page after the last.
    constexpr Word kLikelyPageBytes = 8192;
    const size_t prefetched = arrays.tuples.size() > kPrefetchDistance ? arrays.tuples.size() - kPrefetchDistance : 0;
    uint32_t count = 0;
    rows.each([&](uint32_t row) {
      if (kFromStart)
        prefetch_tuple(row < prefetched ? tuples[row + kPrefetchDistance] : tuples[row] + kLikelyPageBytes);
      const Bytes tuple = bytes_of(tuples[row]);
      uint32_t at = kFromStart ? Shortcut::kPlainStart : static_cast<Cursor>(arrays.places[row]) - from;
      Word value = 0;
      if (tuples[row] == kUnfit || at > UINT16_MAX || !Shortcut::is_plain(tuple, to) || !walk(tuple, at) ||
          !read(tuple, at, value)) [[unlikely]] {
        arrays.missed[count++] = row;
        return;
      }
      arrays.out[row] = value;
      const Cursor moved = cursor_at(to, 0) + at;
      static_assert(std::endian::native == std::endian::little);
      std::memcpy(&arrays.places[row], &moved, sizeof moved);
    });
    return count;
  }

  const Column& column_;
  const Shortcut& way_;
};

}  // namespace millrace::kernels
