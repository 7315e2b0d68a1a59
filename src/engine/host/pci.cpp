#include "engine/host/pci.h"

#include <algorithm>
#include <fstream>

namespace millrace::engine {

std::string pci_directory(std::string address) {
  std::ranges::transform(address, address.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return "/sys/bus/pci/devices/" + address;
}

// The lines after the BARs are the ROM's and those of virtual functions.
uint64_t largest_bar(const std::string& directory) {
  constexpr int kBars = 6;
  std::ifstream resources(directory + "/resource");
  uint64_t largest = 0, first = 0, last = 0, flags = 0;
  for (int bar = 0; bar < kBars && resources >> std::hex >> first >> last >> flags; ++bar) {
    if (last > first) largest = std::max(largest, last - first + 1);
  }
  return largest;
}

}  // namespace millrace::engine
