// SPDX-License-Identifier: GPL-2.0 OR MIT
/* What happens under the inode lock: each block is copied, read or left. */

#include <linux/highmem.h>
#include <linux/pagemap.h>

#include "millrace.h"

/* Enough to keep a drive busy, and little enough not to starve a writer. */
#define BATCH_SIZE SZ_4M

/* ext4, and XFS in its current format, have no blocks smaller than 1 kB. */
#define MAX_PIECES (MILLRACE_MAX_BLOCK_SIZE / SZ_1K)

/* In place of a status: the block must wait for the next hold of the lock. */
#define POSTPONED 0

/* Valid for one hold of the inode lock. */
struct batch {
	struct millrace_job *job;
	struct millrace_extent extent; /* the last one looked up */
	struct millrace_lookup lookup;
	struct millrace_dma dma;
	u64 file_size;
	bool gave_way; /* to a writer */

	/* The current block, whose parts need not be adjacent on the disk. */
	struct millrace_transfer pieces[MAX_PIECES];
	unsigned int piece_count;
};

static bool needs_copy(const struct millrace_job *job, u64 pos)
{
	struct address_space *cache = job->source.file->f_mapping;
	u64 last = pos + job->block_size - 1;

	if (job->flags & MILLRACE_SUBMIT_DMA_CLEAN)
		return filemap_range_needs_writeback(cache, pos, last);
	return filemap_range_has_page(cache, pos, last);
}

/* Reads into the page cache any part of the block that is not there. */
static u8 copy_block(struct millrace_job *job, u64 pos, u32 frame_pos)
{
	struct file *file = job->source.file;
	u32 host_pos = job->host_offset + frame_pos;
	u32 left = job->block_size;

	job->host_written = true;
	while (left) {
		u32 length = min_t(u32, left,
				   PAGE_SIZE - max(offset_in_page(pos),
						   offset_in_page(host_pos)));
		struct folio *folio;
		void *from;

		folio = read_mapping_folio(file->f_mapping, pos >> PAGE_SHIFT,
					   file);
		if (IS_ERR(folio))
			return millrace_error_status(PTR_ERR(folio));

		from = kmap_local_folio(folio, offset_in_folio(folio, pos));
		memcpy_to_page(job->host_pages[host_pos >> PAGE_SHIFT],
			       offset_in_page(host_pos), from, length);
		kunmap_local(from);
		folio_put(folio);

		pos += length;
		host_pos += length;
		left -= length;
	}
	return MILLRACE_BLOCK_COPIED;
}

/* Fills batch->pieces. Returns MILLRACE_BLOCK_DMA if they cover the block. */
static u8 locate_block(struct batch *batch, u64 pos, u32 frame_pos)
{
	struct millrace_extent *extent = &batch->extent;
	u32 left = batch->job->block_size;

	batch->piece_count = 0;
	while (left) {
		struct millrace_transfer *piece;
		u64 skip;

		if (pos < extent->file_pos ||
		    pos - extent->file_pos >= extent->length) {
			int error = millrace_extent_find(&batch->job->source,
							 &batch->lookup, pos,
							 extent);

			if (error == -EAGAIN)
				return POSTPONED;

			if (error)
				return millrace_error_status(error);
		}
		if (!extent->mapped || batch->piece_count == MAX_PIECES)
			return MILLRACE_BLOCK_UNMAPPED;

		skip = pos - extent->file_pos;
		piece = &batch->pieces[batch->piece_count++];
		piece->disk_pos = extent->disk_pos + skip;
		piece->frame_pos = frame_pos;
		piece->length = min_t(u64, left, extent->length - skip);

		pos += piece->length;
		frame_pos += piece->length;
		left -= piece->length;
	}
	return MILLRACE_BLOCK_DMA;
}

static u8 route_block(struct batch *batch, u32 index, bool must_settle)
{
	struct millrace_job *job = batch->job;
	u64 pos = (u64)job->blocks[index] * job->block_size;
	u32 frame_pos = index * job->block_size;
	u8 status;

	if (pos + job->block_size > batch->file_size)
		return MILLRACE_BLOCK_PAST_END;
	if (needs_copy(job, pos))
		return copy_block(job, pos, frame_pos);

	status = locate_block(batch, pos, frame_pos);
	if (status == POSTPONED) {
		batch->gave_way = true;
		return must_settle ? copy_block(job, pos, frame_pos) : status;
	}

	/*
	 * A store through a mapping needs no inode lock, and writeback may
	 * since have given it a disk block that still holds another file's old
	 * bytes. Its page stays in the cache until it has replaced them.
	 */
	if (needs_copy(job, pos))
		return copy_block(job, pos, frame_pos);
	return status;
}

/* Returns how many blocks got a status: at least one, so that a job ends. */
static u32 read_locked(struct batch *batch, u32 first, u32 count)
{
	struct millrace_job *job = batch->job;
	u32 done, i;

	batch->file_size = i_size_read(file_inode(job->source.file));
	batch->extent.length = 0;
	batch->gave_way = false;
	millrace_dma_begin(&batch->dma, job);

	for (done = 0; done < count && !batch->gave_way; done++) {
		u8 status = route_block(batch, first + done, !done);

		if (status == POSTPONED)
			break;
		/* Set first, because a failed command overwrites it. */
		job->statuses[first + done] = status;
		if (status == MILLRACE_BLOCK_DMA) {
			for (i = 0; i < batch->piece_count; i++)
				millrace_dma_add(&batch->dma, batch->pieces[i]);
		}
		cond_resched();
	}
	millrace_dma_finish(&batch->dma);
	return done;
}

/*
 * Whatever frees or moves a file's disk blocks takes the inode lock
 * exclusively, as a buffered write does. So it must be held until the drives
 * have finished.
 */
static u32 read_batch(struct batch *batch, u32 first, u32 count)
{
	struct millrace_job *job = batch->job;
	struct inode *inode = file_inode(job->source.file);

	millrace_lookup_begin(&batch->lookup);
	inode_lock_shared(inode);
	inode_dio_begin(inode);

	if (millrace_check_file(job->source.file) == MILLRACE_ELIGIBLE)
		count = read_locked(batch, first, count);
	else
		memset(&job->statuses[first], MILLRACE_BLOCK_REFUSED, count);

	inode_dio_end(inode);
	inode_unlock_shared(inode);
	millrace_lookup_end(&batch->lookup);
	return count;
}

/* Gives every block a status, unless the job is abandoned first. */
void millrace_read(struct millrace_job *job)
{
	struct batch batch = { .job = job };
	u32 step = BATCH_SIZE / job->block_size;
	u32 first = 0;

	while (first < job->block_count && !READ_ONCE(job->abandoned))
		first += read_batch(&batch, first,
				    min(step, job->block_count - first));
}
