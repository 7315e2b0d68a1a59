// What Linux says of the drivers and of the storage under a directory. Null stands for unknown.
#pragma once

#include "extension/pg/compat.h"

namespace millrace {

// The first line of what NVIDIA's kernel driver says of itself.
const char* nvidia_driver();

struct Storage {
  const char* file_system;
  const char* source;
  const char* pcie_path;  // the PCI addresses from the root complex down to each drive
};

Storage storage_under(const char* directory);

}  // namespace millrace
