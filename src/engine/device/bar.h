// In the tests' QEMU guest, the CPU device keeps its chunks in another PCI device's BAR, where a GPU's would be.
#pragma once

#include <optional>

#include "engine/device/device.h"

namespace millrace::engine {

struct Bar {
  std::string pci_address;
  uint64_t lost_from_end;  // DMA never arrives in `lost_size` bytes that start this far before the memory's end
  uint64_t lost_size;
  uint64_t flags;

  // What MILLRACE_TEST_BAR says: the fields in order. Only a build with MILLRACE_TESTING looks.
  static std::optional<Bar> ordered();

  uint64_t reach() const;
  ChunkMemory allocate(size_t size) const;
};

}  // namespace millrace::engine
