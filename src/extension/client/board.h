// The postmaster's side of the board (protocol/board.h).
#pragma once

#include "extension/pg/compat.h"
#include "protocol/board.h"

namespace millrace {

// Called with each initialisation of shared memory, so that nothing of an earlier life of the server is believed.
void create_board();
Board& board();
int board_descriptor();

struct CachedBlocks {
  uint32_t all;    // that the cache has every one of some columns for
  uint32_t unfit;  // that have a value which would go back
};

// By the board's hints.
CachedBlocks cached_blocks(TableId table, const Bitmapset* attributes);

}  // namespace millrace
