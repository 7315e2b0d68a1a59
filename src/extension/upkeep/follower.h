// The follower: the background worker that reads the WAL into the journal, makes its epochs and starts its keepers.
#pragma once

namespace millrace::journal {

void register_follower();

}  // namespace millrace::journal
