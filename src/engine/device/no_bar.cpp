#include "engine/device/bar.h"

namespace millrace::engine {

std::optional<Bar> Bar::ordered() { return std::nullopt; }

uint64_t Bar::reach() const { return 0; }
ChunkMemory Bar::allocate(size_t /*size*/) const { throw DeviceError("only a test build can use a BAR"); }

}  // namespace millrace::engine
