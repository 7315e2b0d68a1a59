// Where a file's drive is, and how far from the GPU.
#pragma once

#include <cstdint>
#include <string>

namespace millrace::engine {

// Such as "nvme0 (MODEL), namespace 1, 512-byte sectors, 4 PCIe hops from the GPU, through a switch". What cannot be
// learnt is left out, and it is empty for a file that is neither on an NVMe drive nor on an md array of some.
std::string describe_drive(int file, const std::string& gpu_address);

struct Stripe {
  uint32_t chunk_bytes;
  uint32_t members;  // 1 unless the file is on an md array
};

Stripe stripe_of(int file);

// The arguments are the two devices' directories under /sys/devices.
std::string describe_distance(const std::string& drive, const std::string& gpu);

}  // namespace millrace::engine
