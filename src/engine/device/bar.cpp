#include "engine/device/bar.h"

#include <fcntl.h>
#include <millrace_bar.h>
#include <sys/ioctl.h>

#include <cstdlib>
#include <sstream>

#include "engine/host/pci.h"

namespace millrace::engine {

std::optional<Bar> Bar::ordered() {
  const char* order = std::getenv("MILLRACE_TEST_BAR");
  if (order == nullptr) return std::nullopt;
  Bar bar{};
  std::istringstream(order) >> bar.pci_address >> bar.lost_from_end >> bar.lost_size >> bar.flags;
  return bar;
}

uint64_t Bar::reach() const {
  return (flags & MILLRACE_BAR_SMALL) != 0 ? MILLRACE_BAR_WINDOW : largest_bar(pci_directory(pci_address));
}

ChunkMemory Bar::allocate(size_t size) const {
  const Descriptor exporter(check(open(MILLRACE_BAR_PATH, O_RDWR), "could not open " MILLRACE_BAR_PATH));
  millrace_bar_export layout{0, size, size - std::min(lost_from_end, size), lost_size, flags};
  const auto dma_buf = std::make_shared<Descriptor>(
      check(ioctl(exporter.get(), MILLRACE_BAR_IOC_EXPORT, &layout), "could not export the BAR"));
  const std::shared_ptr<uint8_t> memory = map<uint8_t>(size, dma_buf->get());
  return {{memory.get(), size}, memory, [dma_buf] { return Descriptor(dup(dma_buf->get())); }};
}

}  // namespace millrace::engine
