// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The character device, and the module's life. */

#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/slab.h>

#include "millrace.h"

static int millrace_open(struct inode *inode, struct file *file)
{
	struct millrace_client *client;

	client = kzalloc(sizeof(*client), GFP_KERNEL_ACCOUNT);
	if (!client)
		return -ENOMEM;

	xa_init_flags(&client->regions, XA_FLAGS_ALLOC1);
	xa_init_flags(&client->jobs, XA_FLAGS_ALLOC1);
	file->private_data = client;
	return nonseekable_open(inode, file);
}

/* Running jobs own all that they use, so a dying process waits for no drive. */
static int millrace_release(struct inode *inode, struct file *file)
{
	struct millrace_client *client = file->private_data;

	millrace_jobs_abandon(client);
	millrace_regions_abandon(client);
	kfree(client);
	return 0;
}

static long millrace_ioctl(struct file *file, unsigned int command,
			   unsigned long address)
{
	struct millrace_client *client = file->private_data;
	void __user *arg = (void __user *)address;

	switch (command) {
	case MILLRACE_IOC_VERSION:
		return MILLRACE_ABI_VERSION;
	case MILLRACE_IOC_PROBE:
		return millrace_probe(arg);
	case MILLRACE_IOC_REGISTER:
		return millrace_register(client, arg);
	case MILLRACE_IOC_UNREGISTER:
		return millrace_unregister(client, arg);
	case MILLRACE_IOC_SUBMIT:
		return millrace_submit(client, arg);
	case MILLRACE_IOC_WAIT:
		return millrace_wait(client, arg);
	default:
		return -ENOTTY;
	}
}

static const struct file_operations millrace_fops = {
	.owner = THIS_MODULE,
	.open = millrace_open,
	.release = millrace_release,
	.unlocked_ioctl = millrace_ioctl,
	.compat_ioctl = compat_ptr_ioctl,
};

static struct miscdevice millrace_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "millrace",
	.fops = &millrace_fops,
	.mode = 0600,
};

static int __init millrace_init(void)
{
	int error;

	error = millrace_stack_init();
	if (error)
		return error;
	error = millrace_extent_init();
	if (error)
		goto exit_stack;
	error = millrace_region_init();
	if (error)
		goto exit_extent;
	error = millrace_job_init();
	if (error)
		goto exit_region;
	error = misc_register(&millrace_device);
	if (error)
		goto exit_job;
	return 0;

exit_job:
	millrace_job_exit();
exit_region:
	millrace_region_exit();
exit_extent:
	millrace_extent_exit();
exit_stack:
	millrace_stack_exit();
	return error;
}

static void __exit millrace_exit(void)
{
	misc_deregister(&millrace_device);
	millrace_job_exit();
	millrace_region_exit();
	millrace_extent_exit();
	millrace_stack_exit();
}

module_init(millrace_init);
module_exit(millrace_exit);

MODULE_DESCRIPTION("Peer-to-peer reads of file blocks from NVMe to a dma-buf");
MODULE_LICENSE("Dual MIT/GPL");
MODULE_IMPORT_DMA_BUF();
