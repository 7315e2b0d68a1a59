// Sends arbitrary messages, in any order, to an engine of this process. Each must be answered or end the connection,
// and the engine must get back all that the connection held.

#include <functional>
#include <thread>

#include "conversation.h"
#include "support/backend.h"

namespace millrace::test {
namespace {

// What never comes shows as a timeout.
void await(const std::function<bool()>& condition) {
  while (!condition()) std::this_thread::sleep_for(std::chrono::microseconds(50));
}

void run(const ConversationInput& input) {
  static const LocalEngine local(DeviceKind::kCpu, QueryInput::kPageBytes);
  static Backend witness(local);
  {
    Backend neighbour(local);
    Conversation conversation(local, input);
    for (const Message& message : input.messages) {
      if (!conversation.say(message, neighbour)) break;
    }
    // The engine counts a connection only once it has accepted it.
    witness.require({Verb::kListCache, 0, 0});
  }
  const Board& board = local.board();
  const HostBuffers& buffers = witness.host_buffers();
  await([&] { return board.connections == 1 && board.job_memory_used == 0; });
  await([&] { return std::count(buffers.owners, buffers.owners + buffers.count, 0U) == buffers.count; });
  witness.require({Verb::kEvict, 0, 0});
  await([&] { return board.cache_used == 0; });
}

}  // namespace
}  // namespace millrace::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace millrace::test;
  run(*read_input<ConversationInput>(data, size));
  return 0;
}
