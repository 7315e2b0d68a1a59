#include "extension/client/board.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

extern "C" {
#include "storage/fd.h"
}

namespace millrace {
namespace {

Board* mapped = nullptr;
int descriptor = -1;

}  // namespace

void create_board() {
  if (mapped == nullptr) {
    ReserveExternalFD();
  } else {
    munmap(mapped, sizeof(Board));
    close(descriptor);
  }
  descriptor = memfd_create("millrace board", MFD_CLOEXEC);
  void* address = descriptor < 0 || fallocate(descriptor, 0, 0, sizeof(Board)) != 0
                      ? MAP_FAILED
                      : mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  if (address == MAP_FAILED) ereport(FATAL, errmsg("could not create shared memory for pg_millrace: %m"));
  mapped = new (address) Board();
  if (!pg_strong_random(&mapped->token, sizeof mapped->token)) {
    ereport(FATAL, errmsg("could not generate a random token for pg_millrace"));
  }
}

Board& board() { return *mapped; }
int board_descriptor() { return descriptor; }

CachedBlocks cached_blocks(TableId table, const Bitmapset* attributes) {
  CachedBlocks blocks{UINT32_MAX, 0};
  const auto include = [&](uint32_t attribute) {
    const uint64_t key = cache_hint_key(table, attribute);
    const CacheHint& hint = board().hint(key);
    blocks.all = std::min(blocks.all, hint.key == key ? hint.blocks.load() : 0);
    blocks.unfit = std::max(blocks.unfit, hint.key == key ? hint.unfit_blocks.load() : 0);
  };
  include(kRowsAttribute);
  for (int number = -1; (number = bms_next_member(attributes, number)) >= 0;) include(number - 1);
  return blocks;
}

}  // namespace millrace
