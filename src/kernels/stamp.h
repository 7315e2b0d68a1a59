// A write from another PCIe device can vanish while its sender reports success, leaving an earlier chunk's bytes. An
// IOMMU drops 4 kB at a time, so a page may even keep an old tail under a sound header.
#pragma once

#include "kernels/page.h"

namespace millrace::kernels {

// Runs over the frames of pages before a DMA, and again after it.
struct Stamp {
  enum class Step : uint8_t {
    kLay,    // ends each piece of a frame with a stamp
    kSpoil,  // makes each page in which a stamp survives fail CheckPages
  };

  // A page that really holds this merely bounces.
  static constexpr uint64_t kPattern = 0xD1D0'70A7'7A1E'5EED;
  static constexpr uint32_t kPieceBytes = 4096;

  uint32_t count;
  uint8_t* pages;
  uint32_t block_size;
  Step step;

  MILLRACE_SHARED void operator()(uint32_t begin, uint32_t end) const {
    const uint32_t piece = block_size < kPieceBytes ? block_size : kPieceBytes;
    for (uint32_t index = begin; index < end; ++index) {
      uint8_t* page = pages + size_t{index} * block_size;
      for (uint32_t piece_end = piece; piece_end <= block_size; piece_end += piece) {
        uint64_t& last = reinterpret_cast<uint64_t*>(page + piece_end)[-1];
        if (step == Step::kLay) {
          last = kPattern;
        } else if (last == kPattern) {
          reinterpret_cast<PageHeader*>(page)->size_and_version = 0;
        }
      }
    }
  }
};

}  // namespace millrace::kernels
