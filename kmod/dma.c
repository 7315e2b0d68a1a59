// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * NVMe read commands that point into a region.
 *
 * They go through the stock driver as passthrough requests. A request with no
 * bio has no segments to map, so the driver leaves our data pointer alone.
 */

#include <linux/dma-mapping.h>
#include <linux/log2.h>

#include <linux/slab.h>

#include "millrace.h"

struct run {
	struct list_head link;
	struct millrace_transfer transfer;
};

struct command {
	struct list_head link;
	struct millrace_transfer transfer; /* on the whole of the drive */
	const struct millrace_drive *drive;
	const struct millrace_addresses *addresses; /* set while pinned */
	struct completion done;
	int error;
	__le64 *prp_list; /* NULL if two entries were enough */
	dma_addr_t prp_list_address;
	size_t prp_list_size;
};

/* Fails every block that has a byte in @transfer. */
static void fail_blocks(struct millrace_job *job,
			const struct millrace_transfer *transfer, int error)
{
	u32 first = transfer->frame_pos / job->block_size;
	u32 end = DIV_ROUND_UP(transfer->frame_pos + transfer->length,
			       job->block_size);

	memset(&job->statuses[first], millrace_error_status(error),
	       end - first);
}

/* Lists @count pages of the region, starting at @offset. */
static int build_prp_list(struct command *command, u64 offset, u32 count)
{
	struct device *controller = command->drive->controller;
	/* kmalloc aligns a power of two, so the list stays within one page. */
	size_t size = roundup_pow_of_two(count * sizeof(__le64));
	__le64 *list = kzalloc(size, GFP_KERNEL);
	dma_addr_t address;
	u32 i;

	if (!list)
		return -ENOMEM;
	for (i = 0; i < count; i++, offset += MILLRACE_PRP_SIZE)
		list[i] = cpu_to_le64(
			millrace_address_of(command->addresses, offset));

	address = dma_map_single(controller, list, size, DMA_TO_DEVICE);
	if (dma_mapping_error(controller, address)) {
		kfree(list);
		return -ENOMEM;
	}
	command->prp_list = list;
	command->prp_list_address = address;
	command->prp_list_size = size;
	return 0;
}

/*
 * The first entry may start inside a page. The second is the next page if that
 * is the last, and otherwise a list of all the pages after the first.
 */
static int set_data_pointer(struct millrace_job *job, struct command *command,
			    union nvme_data_ptr *pointer)
{
	u64 start = job->region_offset + command->transfer.frame_pos;
	u64 end = start + command->transfer.length;
	u64 second = round_down(start, MILLRACE_PRP_SIZE) + MILLRACE_PRP_SIZE;
	u32 later_pages =
		(round_up(end, MILLRACE_PRP_SIZE) - second) / MILLRACE_PRP_SIZE;

	pointer->prp1 =
		cpu_to_le64(millrace_address_of(command->addresses, start));
	if (later_pages == 1) {
		pointer->prp2 = cpu_to_le64(
			millrace_address_of(command->addresses, second));
	} else if (later_pages > 1) {
		int error = build_prp_list(command, second, later_pages);

		if (error)
			return error;
		pointer->prp2 = cpu_to_le64(command->prp_list_address);
	}
	return 0;
}

static enum rq_end_io_ret on_completion(END_IO_PARAMETERS(request, status))
{
	const struct nvme_request_head *nvme = blk_mq_rq_to_pdu(request);
	struct command *command = request->end_io_data;

	/* 6.12 passes BLK_STS_OK for a failure that completes in a batch. */
	if (status != BLK_STS_OK || nvme->status)
		command->error = -EIO;
	complete(&command->done);
	return RQ_END_IO_FREE;
}

static int command_start(struct millrace_job *job, struct command *command)
{
	const struct millrace_drive *drive = command->drive;
	u64 pos = command->transfer.disk_pos;
	struct nvme_command nvme = {};
	struct request *request;
	int error;

	command->addresses = millrace_mapping_pin(drive->mapping);
	if (!command->addresses)
		return -ENODEV;

	nvme.rw.opcode = nvme_cmd_read;
	nvme.rw.nsid = cpu_to_le32(drive->namespace_id);
	nvme.rw.slba = cpu_to_le64(pos >> ilog2(drive->lba_size));
	nvme.rw.length =
		cpu_to_le16(command->transfer.length / drive->lba_size - 1);
	/*
	 * A namespace that interleaves protection information with its data
	 * looks plain to the block layer, and would overrun the frames unless
	 * told to strip it. Namespaces without any ignore this bit.
	 */
	nvme.rw.control = cpu_to_le16(NVME_RW_PRINFO_PRACT);
	error = set_data_pointer(job, command, &nvme.rw.dptr);
	if (error)
		return error;

	request = blk_mq_alloc_request(drive->disk->queue, REQ_OP_DRV_IN, 0);
	if (IS_ERR(request))
		return PTR_ERR(request);

	nvme_init_request(request, &nvme);
	request->end_io = on_completion;
	request->end_io_data = command;
	blk_execute_rq_nowait(request, false);
	return 0;
}

static void command_free(struct command *command)
{
	if (command->prp_list) {
		dma_unmap_single(command->drive->controller,
				 command->prp_list_address,
				 command->prp_list_size, DMA_TO_DEVICE);
		kfree(command->prp_list);
	}
	if (command->addresses)
		millrace_mapping_unpin(command->drive->mapping);
	kfree(command);
}

static int plan_commands(void *context, struct gendisk *disk,
			 struct millrace_transfer part)
{
	struct millrace_dma *dma = context;
	struct millrace_drive *drive;
	int outcome;

	outcome = millrace_drive_get(&dma->job->source, disk, &drive);
	if (!outcome)
		outcome = millrace_region_map(dma->job->region, drive);
	if (outcome)
		return outcome;
	if (!IS_ALIGNED(part.disk_pos | part.length, drive->lba_size))
		return -EIO;

	while (part.length) {
		struct command *command = kzalloc(sizeof(*command), GFP_KERNEL);
		u32 length = min(part.length, drive->max_transfer);

		if (!command)
			return -ENOMEM;
		command->drive = drive;
		command->transfer = part;
		command->transfer.length = length;
		init_completion(&command->done);
		list_add_tail(&command->link, &dma->commands);

		part.disk_pos += length;
		part.frame_pos += length;
		part.length -= length;
	}
	return 0;
}

static void flush(struct millrace_dma *dma)
{
	struct run *run;

	if (!dma->next.length)
		return;
	run = kmalloc(sizeof(*run), GFP_KERNEL);
	if (run) {
		run->transfer = dma->next;
		list_add_tail(&run->link, &dma->runs);
	} else {
		fail_blocks(dma->job, &dma->next, -ENOMEM);
	}
	dma->next.length = 0;
}

void millrace_dma_begin(struct millrace_dma *dma, struct millrace_job *job)
{
	dma->job = job;
	dma->next = (struct millrace_transfer){};
	INIT_LIST_HEAD(&dma->runs);
	INIT_LIST_HEAD(&dma->commands);
}

/* Pieces that are adjacent both on the disk and in the frames share a command.
 */
void millrace_dma_add(struct millrace_dma *dma, struct millrace_transfer piece)
{
	struct millrace_transfer *next = &dma->next;
	u32 limit = dma->job->source.max_transfer;

	while (piece.length) {
		u32 length;

		if (next->length == limit ||
		    piece.disk_pos != next->disk_pos + next->length ||
		    piece.frame_pos != next->frame_pos + next->length) {
			flush(dma);
			next->disk_pos = piece.disk_pos;
			next->frame_pos = piece.frame_pos;
		}
		length = min(piece.length, limit - next->length);
		next->length += length;
		piece.disk_pos += length;
		piece.frame_pos += length;
		piece.length -= length;
	}
}

/*
 * The wait cannot be cut short, since the drive may write until a command ends.
 * The driver's timeout bounds it, and turns bus mastering off before it
 * cancels.
 */
static void run_commands(struct millrace_dma *dma)
{
	struct command *command, *later;

	list_for_each_entry(command, &dma->commands, link) {
		int error = command_start(dma->job, command);

		if (error) {
			command->error = error;
			complete(&command->done);
		} else {
			dma->job->commands++;
		}
	}
	list_for_each_entry_safe(command, later, &dma->commands, link) {
		wait_for_completion_io(&command->done);
		if (command->error)
			fail_blocks(dma->job, &command->transfer,
				    command->error);
		command_free(command);
	}
}

/* Has the drives read all that was added, at once, and waits for them. */
void millrace_dma_finish(struct millrace_dma *dma)
{
	struct millrace_trace trace;
	struct run *run, *later;
	bool stayed;

	flush(dma);
	millrace_trace_begin(&trace, dma->job->source.bdev);
	list_for_each_entry(run, &dma->runs, link) {
		int outcome = millrace_trace_follow(&trace, run->transfer,
						    plan_commands, dma);

		if (outcome)
			fail_blocks(dma->job, &run->transfer, outcome);
	}
	run_commands(dma);
	stayed = millrace_trace_end(&trace);

	list_for_each_entry_safe(run, later, &dma->runs, link) {
		if (!stayed)
			fail_blocks(dma->job, &run->transfer, -EIO);
		kfree(run);
	}
}
