// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Which disks can take our commands, and what a command for one needs. */

#include <linux/blk-integrity.h>
#include <linux/nvme_ioctl.h>
#include <linux/pci.h>

#include "millrace.h"

static enum millrace_refusal describe(struct millrace_drive *drive,
				      struct gendisk *disk)
{
	struct device *nvme = disk_to_dev(disk)->parent;
	u32 sectors = min_t(u32, queue_max_hw_sectors(disk->queue),
			    MILLRACE_MAX_TRANSFER >> SECTOR_SHIFT);

	if (!nvme || !nvme->class || strcmp(nvme->class->name, "nvme"))
		return MILLRACE_REFUSED_NOT_NVME;
	if (!nvme->parent || !dev_is_pci(nvme->parent) ||
	    strcmp(dev_driver_string(nvme->parent), "nvme"))
		return MILLRACE_REFUSED_NOT_PCI;
	if (blk_get_integrity(disk))
		return MILLRACE_REFUSED_METADATA;
	if (bdev_is_zoned(disk->part0))
		return MILLRACE_REFUSED_ZONED;

	get_device(disk_to_dev(disk));
	drive->disk = disk;
	drive->controller = get_device(nvme->parent);
	strscpy(drive->controller_name, dev_name(nvme),
		sizeof(drive->controller_name));
	drive->namespace_id =
		disk->fops->ioctl(disk->part0, 0, NVME_IOCTL_ID, 0);
	drive->lba_size = bdev_logical_block_size(disk->part0);
	drive->max_transfer =
		round_down(sectors << SECTOR_SHIFT, drive->lba_size);
	return MILLRACE_ELIGIBLE;
}

/*
 * Removal frees a disk's namespace and its parent. Before that it ends the
 * disk's life under the mutex, and waits for the users of its queue. One path
 * of a multipath namespace is hidden, and never counts as alive.
 */
static enum millrace_refusal drive_open(struct millrace_drive *drive,
					struct gendisk *disk)
{
	enum millrace_refusal refusal = MILLRACE_REFUSED_REMOVED;

	if (disk->flags & GENHD_FL_HIDDEN) {
		if (!percpu_ref_tryget_live(&disk->queue->q_usage_counter))
			return MILLRACE_REFUSED_MULTIPATH;
		refusal = describe(drive, disk);
		percpu_ref_put(&disk->queue->q_usage_counter);
		return refusal;
	}

	mutex_lock(&disk->open_mutex);
	if (disk_live(disk))
		refusal = describe(drive, disk);
	mutex_unlock(&disk->open_mutex);
	return refusal;
}

/* Finds @disk among the source's drives, or adds it. */
enum millrace_refusal millrace_drive_get(struct millrace_source *source,
					 struct gendisk *disk,
					 struct millrace_drive **found)
{
	struct millrace_drive *drive;
	enum millrace_refusal refusal;

	for_each_drive(drive, source) {
		*found = drive;
		if (drive->disk == disk)
			return MILLRACE_ELIGIBLE;
	}
	if (source->drive_count == MILLRACE_MAX_DRIVES)
		return MILLRACE_REFUSED_DRIVE_COUNT;

	refusal = drive_open(drive, disk);
	if (!refusal)
		source->drive_count++;
	*found = drive;
	return refusal;
}

void millrace_drives_put(struct millrace_source *source)
{
	struct millrace_drive *drive;

	for_each_drive(drive, source) {
		put_device(drive->controller);
		put_device(disk_to_dev(drive->disk));
	}
	source->drive_count = 0;
}
