// What the background workers that take snapshots have in common.
#pragma once

#include "extension/pg/settings.h"

extern "C" {
#include "postmaster/bgworker.h"
}

namespace millrace {

// It is not restarted.
BackgroundWorker describe_worker(const char* name, const char* function);
// With InvalidOid, to no database.
void connect_worker(Oid database);
// Until its latch is set, at the latest. A test may order the worker of that kind to stay here.
void rest_worker(int milliseconds, settings::Halt kind);

// The rest is for a transaction. Nobody should have to wait for one of our workers.

// A test may order the worker to stay here too.
void push_worker_snapshot(settings::Halt kind);
// Whether anyone waits to drop, rename or copy the database.
bool is_database_wanted();
// Null if the table has another file by now, or anyone holds or awaits a lock that excludes readers.
Relation open_if_free(Oid relation, TableId table);

}  // namespace millrace
