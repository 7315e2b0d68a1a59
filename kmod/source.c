// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Which files can be read by DMA, and the drives behind one that can. */

#include <linux/file.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "millrace.h"

static bool is_on(const struct file *file, const char *filesystem)
{
	return !strcmp(file_inode(file)->i_sb->s_type->name, filesystem);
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

static int meet_drive(void *context, struct gendisk *disk,
		      struct millrace_transfer part)
{
	struct millrace_source *source = context;
	struct millrace_drive *drive;
	enum millrace_refusal refusal;

	refusal = millrace_drive_get(source, disk, &drive);
	if (!refusal)
		source->max_transfer =
			min(source->max_transfer,
			    round_down(drive->max_transfer, source->lba_size));
	return refusal;
}

static int examine(struct millrace_source *source, struct file *file)
{
	enum millrace_refusal refusal = millrace_check_file(file);

	if (refusal)
		return refusal;
	if (!may_read(file))
		return MILLRACE_REFUSED_NOT_READABLE;

	source->bdev = file_inode(file)->i_sb->s_bdev;
	if (!disk_live(source->bdev->bd_disk))
		return MILLRACE_REFUSED_REMOVED;
	source->lba_size = bdev_logical_block_size(source->bdev);
	source->max_transfer = MILLRACE_MAX_TRANSFER;
	return millrace_survey(source->bdev, meet_drive, source);
}

/*
 * @source starts out zeroed. Returns 0, a refusal or an error. Only 0 leaves
 * anything to close.
 */
int millrace_source_open(struct millrace_source *source, int fd)
{
	struct file *file = fget(fd);
	int outcome;

	if (!file)
		return -EBADF;

	outcome = examine(source, file);
	if (outcome) {
		millrace_drives_put(source);
		fput(file);
		return outcome;
	}
	source->file = file;
	source->is_xfs = is_on(file, "xfs");
	return 0;
}

void millrace_source_close(struct millrace_source *source)
{
	millrace_drives_put(source);
	fput(source->file);
}

static void describe(struct millrace_probe *probe,
		     const struct millrace_source *source)
{
	const struct millrace_drive *first = &source->drives[0];

	probe->namespace_id = first->namespace_id;
	probe->lba_size = source->lba_size;
	probe->max_transfer = source->max_transfer;
	probe->partition_start = get_start_sect(source->bdev) << SECTOR_SHIFT;
	strscpy(probe->controller, first->controller_name,
		sizeof(probe->controller));
	strscpy(probe->disk, source->bdev->bd_disk->disk_name,
		sizeof(probe->disk));
	strscpy(probe->pci_address, dev_name(first->controller),
		sizeof(probe->pci_address));
}

long millrace_probe(struct millrace_probe __user *arg)
{
	struct millrace_probe probe = {};
	struct millrace_source *source;
	int outcome;

	if (get_user(probe.fd, &arg->fd))
		return -EFAULT;

	source = kzalloc(sizeof(*source), GFP_KERNEL_ACCOUNT);
	if (!source)
		return -ENOMEM;
	outcome = millrace_source_open(source, probe.fd);
	if (!outcome) {
		describe(&probe, source);
		millrace_source_close(source);
	}
	kfree(source);
	if (outcome < 0)
		return outcome;

	probe.refusal = outcome;
	return copy_to_user(arg, &probe, sizeof(probe)) ? -EFAULT : 0;
}
