#include "extension/pg/buffers.h"

extern "C" {
#include "pgstat.h"
#include "storage/buf_internals.h"
#include "utils/rel.h"
#if PG_VERSION_NUM >= 170000
#include "storage/read_stream.h"
#endif
}

namespace millrace::compat {
namespace {

// As ReadBufferExtended() with a ring would, but for raising a usage count of 0.
bool pin_again(Relation relation, BlockNumber block, Buffer buffer) {
#if PG_VERSION_NUM >= 160000
  if (!ReadRecentBuffer(relation->rd_locator, MAIN_FORKNUM, block, buffer)) return false;
#else
  if (!ReadRecentBuffer(relation->rd_node, MAIN_FORKNUM, block, buffer)) return false;
#endif
  pgstat_count_buffer_read(relation);
  pgstat_count_buffer_hit(relation);
#if PG_VERSION_NUM >= 180000
  pgstat_count_io_op(IOOBJECT_RELATION, IOCONTEXT_BULKREAD, IOOP_HIT, 1, 0);
#elif PG_VERSION_NUM >= 160000
  pgstat_count_io_op(IOOBJECT_RELATION, IOCONTEXT_BULKREAD, IOOP_HIT);
#endif
  return true;
}

// Looking a buffer up takes a third as long as copying its page. Returns the first block that must be read.
uint32_t visit_buffered(Relation relation, BlockNumber first, const BlockSet& blocks, uint32_t count,
                        void (*visit)(Buffer, void*), void* context) {
  BufferFinder finder(table_id(relation));
  uint32_t block = 0;
  for (; (block = blocks.find(block, count)) < count; ++block) {
    const Buffer buffer = finder.find(first + block);
    if (buffer == InvalidBuffer || !pin_again(relation, first + block, buffer)) break;
    visit(buffer, context);
  }
  return block;
}

}  // namespace

// Blocks that were read in order mostly lie in order. A tag that is read without its lock may be torn, and a wrong
// guess at a buffer is harmless.
Buffer BufferFinder::find(BlockNumber block) {
#if PG_VERSION_NUM >= 160000
  BufferTag tag{table_.tablespace, table_.database, table_.file, MAIN_FORKNUM, block};
#else
  BufferTag tag{{table_.tablespace, table_.database, table_.file}, MAIN_FORKNUM, block};
#endif
  if (BufferIsValid(last_) && last_ < NBuffers && std::memcmp(&GetBufferDescriptor(last_)->tag, &tag, sizeof tag) == 0)
    return ++last_;
  const uint32 hash = BufTableHashCode(&tag);
  LWLock* lock = BufMappingPartitionLock(hash);
  LWLockAcquire(lock, LW_SHARED);
  last_ = BufTableLookup(&tag, hash) + 1;
  LWLockRelease(lock);
  return last_;
}

void read_blocks(Relation relation, BufferAccessStrategy strategy, BlockNumber first, const BlockSet& blocks,
                 uint32_t count, void (*visit)(Buffer, void*), void* context) {
  const uint32_t start = strategy != nullptr ? visit_buffered(relation, first, blocks, count, visit, context) : 0;
#if PG_VERSION_NUM >= 170000
  struct Cursor {
    BlockNumber first;
    const BlockSet* blocks;
    uint32_t next;
    uint32_t count;
  } cursor{first, &blocks, start, count};
  const auto next_block = [](ReadStream*, void* data, void*) {
    auto& at = *static_cast<Cursor*>(data);
    const uint32_t block = at.blocks->find(at.next, at.count);
    at.next = std::min(block + 1, at.count);
    return block < at.count ? at.first + block : InvalidBlockNumber;
  };
  const int flags = blocks.count(0, count) == count ? READ_STREAM_SEQUENTIAL : READ_STREAM_DEFAULT;
  ReadStream* stream = read_stream_begin_relation(flags, strategy, relation, MAIN_FORKNUM, next_block, &cursor, 0);
  for (Buffer buffer = 0; BufferIsValid(buffer = read_stream_next_buffer(stream, nullptr));) visit(buffer, context);
  read_stream_end(stream);
#else
  // The operating system reads ahead within a run, but cannot know where the next one starts.
  blocks.each_run(start, count, [&](uint32_t begin, uint32_t end) {
    if (end - begin < count) PrefetchBuffer(relation, MAIN_FORKNUM, first + begin);
  });
  for (uint32_t block = start; (block = blocks.find(block, count)) < count; ++block)
    visit(ReadBufferExtended(relation, MAIN_FORKNUM, first + block, RBM_NORMAL, strategy), context);
#endif
}

}  // namespace millrace::compat
