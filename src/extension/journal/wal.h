// Reads the WAL from its files. Nothing here waits for WAL to come, and a file that is gone is no error.
#pragma once

#include "extension/journal/record.h"
#include "extension/pg/compat.h"

extern "C" {
#include "access/xlogdefs.h"
}

namespace millrace::journal {

struct WalPoint {
  XLogRecPtr position;
  TimeLineID timeline;
};

// A record boundary. Whatever changes a page from now on is logged after it.
WalPoint next_record();
// How far the files can be read, or on a standby how far they have been replayed.
WalPoint written_end();
// The same with the record that is being replayed, so that it is past that of any page in a table's file.
WalPoint end_for_pages();
// Brings written_end() up to a position, or to the last record so far.
void write_up_to(XLogRecPtr position);
void write_all();

struct Logged {
  Change change;
  TransactionId xid;
  XLogRecPtr position;
};

// Calls visit(logged, context) for the records from one boundary on that end by `to`, and stops early once it is past
// `enough`. Gives the boundary that it has reached, or nothing if the WAL cannot be read.
std::optional<XLogRecPtr> read_wal(WalPoint from, WalPoint to, XLogRecPtr enough, void (*visit)(const Logged&, void*),
                                   void* context);

template <class Visit>
std::optional<XLogRecPtr> read_wal(WalPoint from, WalPoint to, XLogRecPtr enough, Visit visit) {
  return read_wal(
      from, to, enough, [](const Logged& each, void* self) { (*static_cast<Visit*>(self))(each); }, &visit);
}

}  // namespace millrace::journal
