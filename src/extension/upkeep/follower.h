// The follower: the background worker that reads the WAL into the journal, makes its epochs and starts its keepers.
#pragma once

namespace millrace::journal {

void register_follower();
// For up to 10 s, until it has read nearly all of the WAL.
void await_follower();

}  // namespace millrace::journal
