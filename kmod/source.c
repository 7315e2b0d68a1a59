// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Which files can be read by DMA, and the drive behind one that can. */

#include <linux/blk-integrity.h>
#include <linux/file.h>
#include <linux/nvme_ioctl.h>
#include <linux/pci.h>
#include <linux/uaccess.h>

#include "millrace.h"

static bool is_on(const struct file *file, const char *filesystem)
{
	return !strcmp(file_inode(file)->i_sb->s_type->name, filesystem);
}

static bool has_class(const struct device *dev, const char *name)
{
	return dev && dev->class && !strcmp(dev->class->name, name);
}

/*
 * Are the file's bytes stored on the disk as they are? The answer can change
 * whenever the inode lock is not held.
 */
enum millrace_refusal millrace_check_file(struct file *file)
{
	struct inode *inode = file_inode(file);
	struct kstat stat;

	if (!S_ISREG(inode->i_mode))
		return MILLRACE_REFUSED_NOT_REGULAR;
	if (!is_on(file, "ext4") && !is_on(file, "xfs"))
		return MILLRACE_REFUSED_FILESYSTEM;
	if (IS_ENCRYPTED(inode))
		return MILLRACE_REFUSED_ENCRYPTED;
	if (IS_DAX(inode))
		return MILLRACE_REFUSED_DAX;
	if (vfs_getattr_nosec(&file->f_path, &stat, STATX_DIOALIGN,
			      AT_STATX_SYNC_AS_STAT) ||
	    !(stat.result_mask & STATX_DIOALIGN) || !stat.dio_offset_align)
		return MILLRACE_REFUSED_NO_DIRECT_IO;
	return MILLRACE_ELIGIBLE;
}

/* A read() would ask the security modules too. */
static bool may_read(struct file *file)
{
	loff_t start = 0;

	return (file->f_mode & FMODE_READ) &&
	       !rw_verify_area(READ, file, &start,
			       i_size_read(file_inode(file)));
}

static enum millrace_refusal check_disk(struct gendisk *disk)
{
	struct device *parent = disk_to_dev(disk)->parent;

	/* Removal frees the parent, but first clears this under the mutex. */
	lockdep_assert_held(&disk->open_mutex);
	if (!disk_live(disk))
		return MILLRACE_REFUSED_REMOVED;

	if (has_class(parent, "nvme-subsystem"))
		return MILLRACE_REFUSED_MULTIPATH;
	if (!queue_is_mq(disk->queue))
		return MILLRACE_REFUSED_STACKED;
	if (!has_class(parent, "nvme"))
		return MILLRACE_REFUSED_NOT_NVME;
	if (!parent->parent || !dev_is_pci(parent->parent) ||
	    strcmp(dev_driver_string(parent->parent), "nvme"))
		return MILLRACE_REFUSED_NOT_PCI;
	if (blk_get_integrity(disk))
		return MILLRACE_REFUSED_METADATA;
	if (blk_queue_is_zoned(disk->queue))
		return MILLRACE_REFUSED_ZONED;
	return MILLRACE_ELIGIBLE;
}

static void describe_drive(struct millrace_source *source,
			   struct block_device *bdev)
{
	struct gendisk *disk = bdev->bd_disk;
	struct device *nvme = disk_to_dev(disk)->parent;
	u32 sectors = min_t(u32, queue_max_hw_sectors(disk->queue),
			    MILLRACE_MAX_TRANSFER >> SECTOR_SHIFT);

	source->bdev = bdev;
	source->controller = get_device(nvme->parent);
	strscpy(source->controller_name, dev_name(nvme),
		sizeof(source->controller_name));
	source->namespace_id = disk->fops->ioctl(bdev, 0, NVME_IOCTL_ID, 0);
	source->lba_size = bdev_logical_block_size(bdev);
	source->max_transfer =
		round_down(sectors << SECTOR_SHIFT, source->lba_size);
}

static enum millrace_refusal examine(struct millrace_source *source,
				     struct file *file)
{
	enum millrace_refusal refusal = millrace_check_file(file);
	struct block_device *bdev;

	if (refusal)
		return refusal;
	if (!may_read(file))
		return MILLRACE_REFUSED_NOT_READABLE;

	bdev = file_inode(file)->i_sb->s_bdev;
	mutex_lock(&bdev->bd_disk->open_mutex);
	refusal = check_disk(bdev->bd_disk);
	if (!refusal)
		describe_drive(source, bdev);
	mutex_unlock(&bdev->bd_disk->open_mutex);
	return refusal;
}

/* Returns 0, a refusal or -EBADF. Only 0 leaves anything to close. */
int millrace_source_open(struct millrace_source *source, int fd)
{
	struct file *file = fget(fd);
	enum millrace_refusal refusal;

	if (!file)
		return -EBADF;

	refusal = examine(source, file);
	if (refusal) {
		fput(file);
		return refusal;
	}
	source->file = file;
	source->is_xfs = is_on(file, "xfs");
	return 0;
}

void millrace_source_close(struct millrace_source *source)
{
	put_device(source->controller);
	fput(source->file);
}

long millrace_probe(struct millrace_probe __user *arg)
{
	struct millrace_probe probe = {};
	struct millrace_source source;
	int outcome;

	if (get_user(probe.fd, &arg->fd))
		return -EFAULT;

	outcome = millrace_source_open(&source, probe.fd);
	if (outcome < 0)
		return outcome;

	probe.refusal = outcome;
	if (probe.refusal == MILLRACE_ELIGIBLE) {
		probe.namespace_id = source.namespace_id;
		probe.lba_size = source.lba_size;
		probe.max_transfer = source.max_transfer;
		probe.partition_start = get_start_sect(source.bdev)
					<< SECTOR_SHIFT;
		strscpy(probe.controller, source.controller_name,
			sizeof(probe.controller));
		strscpy(probe.disk, source.bdev->bd_disk->disk_name,
			sizeof(probe.disk));
		strscpy(probe.pci_address, dev_name(source.controller),
			sizeof(probe.pci_address));
		millrace_source_close(&source);
	}
	return copy_to_user(arg, &probe, sizeof(probe)) ? -EFAULT : 0;
}
