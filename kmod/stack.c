// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Which drives hold a run of a file system's disk, where that disk is an md
 * array or a multipath namespace.
 *
 * The module computes no geometry. It hands the stacking driver an ordinary
 * read, and catches the reads that the driver makes of the disks beneath: while
 * current->bio_list is set, the block layer queues them there. They are never
 * issued. The first stays "in flight" until our own commands have ended, and so
 * holds back whatever waits for an array's reads.
 */

#include <linux/blk-cgroup.h>
#include <linux/major.h>
#include <linux/mm.h>
#include <linux/sched/mm.h>
#include <linux/sysfs.h>

#include "millrace.h"

#define SINK_PAGES (MILLRACE_MAX_TRANSFER / PAGE_SIZE)

/*
 * What those reads point to. Each page knows its index, which tells what part
 * of a read has been caught. One that slips past lands here, and does no harm.
 */
static struct page *sink[SINK_PAGES];

static bool is_array(const struct gendisk *disk)
{
	return disk->major == MD_MAJOR;
}

/* By name, since request-based dm has a queue like a drive's. */
static bool is_stacked(struct gendisk *disk)
{
	return !queue_is_mq(disk->queue) || strstarts(disk->disk_name, "dm-");
}

/* NULL unless @disk is an array. The caller puts it. */
static struct kernfs_node *md_directory(struct gendisk *disk)
{
	if (!is_array(disk))
		return NULL;
	return sysfs_get_dirent(disk_to_dev(disk)->kobj.sd, "md");
}

/* Only the levels that mirror or have parity can resync, or be reshaped. */
static bool is_redundant(struct gendisk *array)
{
	struct kernfs_node *md = md_directory(array), *action = NULL;

	if (md)
		action = sysfs_get_dirent(md, "sync_action");
	sysfs_put(action);
	sysfs_put(md);
	return !md || action;
}

/*
 * Grows whenever a file enters or leaves the array's directory, as sync_action
 * does before a RAID0 is reshaped. So a change that was undone shows too.
 */
static unsigned long revision_of(struct gendisk *disk)
{
	struct kernfs_node *md = md_directory(disk);
	unsigned long revision = md ? READ_ONCE(md->dir.rev) : 0;

	sysfs_put(md);
	return revision;
}

/* RAID0 takes no request larger than its chunk. A linear array has no chunk. */
static bool is_raid0(struct gendisk *array)
{
	return !is_redundant(array) && queue_max_hw_sectors(array->queue) <=
					       queue_io_min(array->queue) >>
					       SECTOR_SHIFT;
}

/* Does this stacked disk pass a read on as it is? */
static enum millrace_refusal check_layer(const struct millrace_trace *trace,
					 struct gendisk *disk)
{
	if (is_array(disk) && disk == trace->bdev->bd_disk)
		return is_raid0(disk) ? MILLRACE_ELIGIBLE :
					MILLRACE_REFUSED_RAID_LEVEL;
	return strstarts(disk->disk_name, "nvme") ? MILLRACE_ELIGIBLE :
						    MILLRACE_REFUSED_STACKED;
}

static bool is_ours(struct bio *bio)
{
	return bio_op(bio) == REQ_OP_READ && bio_has_data(bio) &&
	       page_private(bio_page(bio)) < SINK_PAGES &&
	       sink[page_private(bio_page(bio))] == bio_page(bio);
}

static void on_read_ended(struct bio *bio)
{
	struct millrace_trace *trace = bio->bi_private;

	bio_put(bio);
	if (atomic_dec_and_test(&trace->pending))
		complete(&trace->ended);
}

/* It must not wait for the pool's reserve, which earlier reads may hold. */
static struct bio *make_read(struct millrace_trace *trace, u64 pos, u32 length)
{
	struct bio *bio;
	u32 done;

	bio = bio_alloc(trace->bdev, DIV_ROUND_UP(length, PAGE_SIZE),
			REQ_OP_READ, GFP_NOWAIT | __GFP_NOWARN);
	if (!bio)
		return NULL;
	for (done = 0; done < length; done += PAGE_SIZE)
		__bio_add_page(bio, sink[done / PAGE_SIZE],
			       min_t(u32, length - done, PAGE_SIZE), 0);
	bio->bi_iter.bi_sector = pos >> SECTOR_SHIFT;
	/* The caller's own control group may be throttled, and keep the read.
	 */
	bio_associate_blkg_from_css(bio, blkcg_root_css);
	bio->bi_end_io = on_read_ended;
	bio->bi_private = trace;
	atomic_inc(&trace->pending);
	return bio;
}

/* What the block layer does with a read of a stacked disk. */
static void pass_down(struct millrace_trace *trace, struct bio *bio)
{
	struct gendisk *disk = bio->bi_bdev->bd_disk;
	struct percpu_ref *users = &disk->queue->q_usage_counter;

	/* An array that is being suspended waits for the reads that we hold. */
	if (trace->may_hold)
		bio->bi_opf |= REQ_NOWAIT;
	trace->may_hold = true;

	if (!percpu_ref_tryget_live(users))
		return bio_wouldblock_error(bio);
	disk->fops->submit_bio(bio);
	percpu_ref_put(users);
}

/* Leaves in @caught the reads that got no further, with their disks held. */
static enum millrace_refusal descend(struct millrace_trace *trace,
				     struct bio *bio, struct bio_list *caught)
{
	enum millrace_refusal refusal = MILLRACE_ELIGIBLE;
	struct bio_list queued[2] = {}, foreign = {};

	current->bio_list = queued;
	submit_bio_noacct(bio);
	while ((bio = bio_list_pop(&queued[0]))) {
		struct gendisk *disk = bio->bi_bdev->bd_disk;

		if (!is_ours(bio)) {
			bio_list_add(&foreign, bio);
			continue;
		}
		if (is_stacked(disk)) {
			refusal = refusal ?: check_layer(trace, disk);
			if (!refusal) {
				pass_down(trace, bio);
				continue;
			}
		}
		get_device(disk_to_dev(disk));
		bio_list_add(caught, bio);
	}
	current->bio_list = NULL;

	while ((bio = bio_list_pop(&foreign)))
		submit_bio_noacct(bio);
	return refusal;
}

static void let_go(struct bio *bio)
{
	struct gendisk *disk = bio->bi_bdev->bd_disk;

	bio_endio(bio);
	put_device(disk_to_dev(disk));
}

/* Until the trace ends, the caller must not wait for I/O on @bdev. */
void millrace_trace_begin(struct millrace_trace *trace,
			  struct block_device *bdev)
{
	trace->bdev = bdev;
	trace->revision = revision_of(bdev->bd_disk);
	trace->held = NULL;
	trace->may_hold = false;
	atomic_set(&trace->pending, 1);
	init_completion(&trace->ended);
	trace->allocation_flags = memalloc_noio_save();
}

/* How much of @run one read can probably take down without being split. */
static u32 unsplit_length(struct block_device *bdev,
			  const struct millrace_transfer *run)
{
	struct request_queue *queue = bdev_get_queue(bdev);
	u64 pos = (get_start_sect(bdev) << SECTOR_SHIFT) + run->disk_pos;
	u32 chunk = bdev_io_min(bdev);
	u64 most = min((u64)queue_max_sectors(queue) << SECTOR_SHIFT,
		       (u64)queue_max_segments(queue) * PAGE_SIZE);

	if (is_array(bdev->bd_disk))
		most = min_t(u64, most, chunk - do_div(pos, chunk));
	return min_t(u64, most, run->length);
}

/*
 * Visits what one read yields of the first @length bytes of @run, and takes
 * that off it. Returns -EAGAIN if the read was turned down, and -EBUSY if it
 * was put aside until a path returns.
 */
static int follow_once(struct millrace_trace *trace,
		       struct millrace_transfer *run, u32 length,
		       millrace_visit_fn *visit, void *context)
{
	int pending = atomic_read(&trace->pending);
	struct bio *bio = make_read(trace, run->disk_pos, length);
	struct bio_list caught = {};
	u32 visited = 0, end = 0;
	int outcome;

	if (!bio)
		return -ENOMEM;
	outcome = descend(trace, bio, &caught);
	while ((bio = bio_list_pop(&caught))) {
		u32 start = page_private(bio_page(bio)) * PAGE_SIZE +
			    bio_offset(bio);
		struct millrace_transfer part = {
			.disk_pos = bio->bi_iter.bi_sector << SECTOR_SHIFT,
			.frame_pos = run->frame_pos + start,
			.length = bio->bi_iter.bi_size,
		};

		if (!outcome)
			outcome = visit(context, bio->bi_bdev->bd_disk, part);
		visited += part.length;
		end = max(end, start + part.length);

		/*
		 * More would drain md's pool of clones. Where md does not wait,
		 * one stops nothing, and the pool may be freed beneath it.
		 */
		if (MD_WAITS_FOR_READS && !trace->held)
			trace->held = bio;
		else
			let_go(bio);
	}
	if (outcome)
		return outcome;
	if (!visited)
		return atomic_read(&trace->pending) > pending ? -EBUSY :
								-EAGAIN;
	if (visited != end)
		return -EIO;

	run->disk_pos += visited;
	run->frame_pos += visited;
	run->length -= visited;
	return 0;
}

/*
 * Calls @visit for each part of @run, with its place on a whole disk. Returns
 * 0 if all were visited, and otherwise a refusal or an error.
 */
int millrace_trace_follow(struct millrace_trace *trace,
			  struct millrace_transfer run,
			  millrace_visit_fn *visit, void *context)
{
	u32 lba_size = bdev_logical_block_size(trace->bdev);
	int outcome = 0;

	if (!is_stacked(trace->bdev->bd_disk)) {
		run.disk_pos += get_start_sect(trace->bdev) << SECTOR_SHIFT;
		return visit(context, trace->bdev->bd_disk, run);
	}

	/* A read that may not wait may not be split either. */
	while (run.length && !outcome) {
		u32 length = unsplit_length(trace->bdev, &run);

		do {
			length = max(round_down(length, lba_size), lba_size);
			outcome = follow_once(trace, &run, length, visit,
					      context);
			length /= 2;
		} while (outcome == -EAGAIN && length >= lba_size);
	}
	if (outcome != -EAGAIN && outcome != -EBUSY)
		return outcome;
	return is_array(trace->bdev->bd_disk) ? MILLRACE_REFUSED_ARRAY_DOWN :
						MILLRACE_REFUSED_MULTIPATH;
}

/* Returns whether the places that it gave have been right all along. */
bool millrace_trace_end(struct millrace_trace *trace)
{
	bool stayed = revision_of(trace->bdev->bd_disk) == trace->revision;

	if (trace->held)
		let_go(trace->held);
	memalloc_noio_restore(trace->allocation_flags);
	if (!atomic_dec_and_test(&trace->pending))
		wait_for_completion_io(&trace->ended);
	return stayed;
}

static int survey_at(struct block_device *bdev, u64 pos,
		     millrace_visit_fn *visit, void *context)
{
	struct millrace_transfer run = {
		.disk_pos = pos,
		.length = bdev_logical_block_size(bdev),
	};
	struct millrace_trace trace;
	int outcome, tries;

	/* The end of the first try waits for a path that is being reset. */
	for (tries = 0; tries < 2; tries++) {
		millrace_trace_begin(&trace, bdev);
		outcome = millrace_trace_follow(&trace, run, visit, context);
		millrace_trace_end(&trace);
		if (outcome != MILLRACE_REFUSED_ARRAY_DOWN &&
		    outcome != MILLRACE_REFUSED_MULTIPATH)
			break;
	}
	return outcome;
}

/* Visits the drive of each chunk of the first stripe, or else the one drive. */
int millrace_survey(struct block_device *bdev, millrace_visit_fn *visit,
		    void *context)
{
	u64 chunk = bdev_io_min(bdev), pos = 0, end = 0;
	int outcome;

	if (is_array(bdev->bd_disk))
		end = min3((u64)bdev_io_opt(bdev), (u64)bdev_nr_bytes(bdev),
			   chunk * (MILLRACE_MAX_DRIVES + 1));
	do {
		outcome = survey_at(bdev, pos, visit, context);
		pos += chunk;
	} while (!outcome && pos < end);
	return outcome;
}

int millrace_stack_init(void)
{
	unsigned int index;

	for (index = 0; index < SINK_PAGES; index++) {
		sink[index] = alloc_page(GFP_KERNEL);
		if (!sink[index]) {
			millrace_stack_exit();
			return -ENOMEM;
		}
		set_page_private(sink[index], index);
	}
	return 0;
}

void millrace_stack_exit(void)
{
	unsigned int index;

	for (index = 0; index < SINK_PAGES && sink[index]; index++) {
		set_page_private(sink[index], 0);
		__free_page(sink[index]);
	}
}
