// Keepers: for each database whose cached tables are being written, a background worker that patches them.
#pragma once

namespace millrace::journal {

void request_keepers();
void create_keepers();
// For the follower, after each epoch: starts or wakes those that have work.
void call_keepers();

}  // namespace millrace::journal
