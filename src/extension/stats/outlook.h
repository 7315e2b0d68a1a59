// What a scan's run says of the next one of its kind.
#pragma once

#include <cstdint>

namespace millrace {

enum class Outlook : uint8_t {
  kLight,         // the backend had about as much to do as was planned
  kWantsWorkers,  // it had much more, which workers would share; of a whole query's child, more than the stages
  kFutile,        // it had to do most of the scan itself
};

}  // namespace millrace
