// What sysfs says of a PCI device.
#pragma once

#include <cstdint>
#include <string>

namespace millrace::engine {

// The address is like "0000:0A:00.0".
std::string pci_directory(std::string address);
// The size of the device's largest window onto its memory, which on NVIDIA's GPUs is BAR1. It is 0 if unknown.
uint64_t largest_bar(const std::string& directory);

}  // namespace millrace::engine
