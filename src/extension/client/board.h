// The postmaster's side of the board (protocol/board.h).
#pragma once

#include "extension/pg/compat.h"
#include "protocol/board.h"

namespace millrace {

// Called with each initialisation of shared memory, so that nothing of an earlier life of the server is believed.
void create_board();
Board& board();
int board_descriptor();

}  // namespace millrace
