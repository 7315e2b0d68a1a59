// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Exports an ivshmem device's BAR as dma-bufs, the way a GPU's driver exports
 * its memory: bus addresses with no struct page behind them. For tests only.
 */

#include <linux/dma-buf.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/uaccess.h>

#include "compat.h"
#include "millrace_bar.h"

#define IVSHMEM_DEVICE_ID 0x1110
#define IVSHMEM_MEMORY_BAR 2

#define KNOWN_FLAGS \
	(MILLRACE_BAR_SCATTERED | MILLRACE_BAR_READ_ONLY | \
	 MILLRACE_BAR_UNREACHABLE | MILLRACE_BAR_RAW | MILLRACE_BAR_ASTRAY | \
	 MILLRACE_BAR_SMALL)
#define UNMAPPED_FLAGS (MILLRACE_BAR_RAW | MILLRACE_BAR_ASTRAY)

/* Past the guest's memory, and before its 64-bit BARs. */
#define NOWHERE (SZ_4G + SZ_2G)

static phys_addr_t bar_start;
static u64 bar_size; /* without the last page, which swallows lost DMA */
static atomic_t mapping_count;

static phys_addr_t cpu_address(const struct millrace_bar_export *layout,
			       u64 offset)
{
	if (layout->flags & MILLRACE_BAR_SCATTERED)
		offset = 2 * (layout->size - PAGE_SIZE - offset);
	return bar_start + layout->bar_offset + offset;
}

static phys_addr_t dma_target(const struct millrace_bar_export *layout,
			      u64 offset)
{
	if (offset >= layout->lost_offset &&
	    offset - layout->lost_offset < layout->lost_size)
		return bar_start + bar_size;
	return cpu_address(layout, offset);
}

/* How many bytes from @offset on have adjacent targets, up to a segment. */
static u64 run_length(const struct millrace_bar_export *layout, u64 offset)
{
	phys_addr_t start = dma_target(layout, offset);
	u64 length = PAGE_SIZE;

	while (length < SZ_1G && offset + length < layout->size &&
	       dma_target(layout, offset + length) == start + length)
		length += PAGE_SIZE;
	return length;
}

static void free_table(struct dma_buf_attachment *attachment,
		       struct sg_table *table,
		       enum dma_data_direction direction)
{
	const struct millrace_bar_export *layout = attachment->dmabuf->priv;
	struct scatterlist *sg;
	unsigned int i;

	for_each_sgtable_dma_sg(table, sg, i) {
		if (sg_dma_len(sg) && !(layout->flags & UNMAPPED_FLAGS))
			dma_unmap_resource(attachment->dev, sg_dma_address(sg),
					   sg_dma_len(sg), direction, 0);
	}
	sg_free_table(table);
	kfree(table);
}

static struct sg_table *buffer_map(struct dma_buf_attachment *attachment,
				   enum dma_data_direction direction)
{
	const struct millrace_bar_export *layout = attachment->dmabuf->priv;
	unsigned int runs = 0, i;
	struct sg_table *table;
	struct scatterlist *sg;
	u64 offset;

	/* NVIDIA's exporter has this one answer for every failure. */
	if (layout->flags & MILLRACE_BAR_SMALL &&
	    layout->size > MILLRACE_BAR_WINDOW)
		return NULL;

	table = kzalloc(sizeof(*table), GFP_KERNEL);

	for (offset = 0; offset < layout->size; runs++)
		offset += run_length(layout, offset);
	if (!table || sg_alloc_table(table, runs, GFP_KERNEL)) {
		kfree(table);
		return ERR_PTR(-ENOMEM);
	}

	offset = 0;
	for_each_sgtable_dma_sg(table, sg, i) {
		u64 length = run_length(layout, offset);

		if (layout->flags & MILLRACE_BAR_ASTRAY)
			sg_dma_address(sg) = NOWHERE + offset;
		else if (layout->flags & MILLRACE_BAR_RAW)
			sg_dma_address(sg) = dma_target(layout, offset);
		else
			sg_dma_address(sg) = dma_map_resource(
				attachment->dev, dma_target(layout, offset),
				length, direction, 0);
		if (dma_mapping_error(attachment->dev, sg_dma_address(sg))) {
			free_table(attachment, table, direction);
			return ERR_PTR(-EIO);
		}
		sg_dma_len(sg) = length;
		offset += length;
	}
	atomic_inc(&mapping_count);
	return table;
}

static void buffer_unmap(struct dma_buf_attachment *attachment,
			 struct sg_table *table,
			 enum dma_data_direction direction)
{
	free_table(attachment, table, direction);
	atomic_dec(&mapping_count);
}

static int buffer_attach(struct dma_buf *dmabuf,
			 struct dma_buf_attachment *attachment)
{
	const struct millrace_bar_export *layout = dmabuf->priv;

	return layout->flags & MILLRACE_BAR_UNREACHABLE ? -EOPNOTSUPP : 0;
}

static int buffer_mmap(struct dma_buf *dmabuf, struct vm_area_struct *vma)
{
	const struct millrace_bar_export *layout = dmabuf->priv;
	u64 first = (u64)vma->vm_pgoff << PAGE_SHIFT;
	u64 size = vma->vm_end - vma->vm_start;
	u64 step = layout->flags & MILLRACE_BAR_SCATTERED ? PAGE_SIZE : size;
	u64 done;

	if (!(vma->vm_flags & VM_SHARED))
		return -EINVAL;

	for (done = 0; done < size; done += step) {
		int error = remap_pfn_range(
			vma, vma->vm_start + done,
			PHYS_PFN(cpu_address(layout, first + done)), step,
			vma->vm_page_prot);

		if (error)
			return error;
	}
	return 0;
}

static void buffer_release(struct dma_buf *dmabuf)
{
	kfree(dmabuf->priv);
}

static const struct dma_buf_ops buffer_ops = {
	.attach = buffer_attach,
	.map_dma_buf = buffer_map,
	.unmap_dma_buf = buffer_unmap,
	.mmap = buffer_mmap,
	.release = buffer_release,
};

static bool fits(const struct millrace_bar_export *layout)
{
	u64 spread = layout->flags & MILLRACE_BAR_SCATTERED ? 2 : 1;

	return !(layout->flags & ~(u64)KNOWN_FLAGS) && layout->size &&
	       PAGE_ALIGNED(layout->bar_offset | layout->size |
			    layout->lost_offset | layout->lost_size) &&
	       layout->bar_offset <= bar_size &&
	       layout->size <= (bar_size - layout->bar_offset) / spread;
}

static long export_buffer(const void __user *arg)
{
	struct millrace_bar_export *layout = memdup_user(arg, sizeof(*layout));
	DEFINE_DMA_BUF_EXPORT_INFO(info);
	struct dma_buf *dmabuf;
	int fd;

	if (IS_ERR(layout))
		return PTR_ERR(layout);

	info.ops = &buffer_ops;
	info.size = layout->size;
	info.flags = layout->flags & MILLRACE_BAR_READ_ONLY ? O_RDONLY : O_RDWR;
	info.priv = layout;
	dmabuf = fits(layout) ? dma_buf_export(&info) : ERR_PTR(-EINVAL);
	if (IS_ERR(dmabuf)) {
		kfree(layout);
		return PTR_ERR(dmabuf);
	}

	fd = dma_buf_fd(dmabuf, O_CLOEXEC);
	if (fd < 0)
		dma_buf_put(dmabuf);
	return fd;
}

static long bar_ioctl(struct file *file, unsigned int command,
		      unsigned long arg)
{
	switch (command) {
	case MILLRACE_BAR_IOC_EXPORT:
		return export_buffer((const void __user *)arg);
	case MILLRACE_BAR_IOC_MAPPINGS:
		return atomic_read(&mapping_count);
	default:
		return -ENOTTY;
	}
}

static const struct file_operations bar_fops = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = bar_ioctl,
};

static struct miscdevice bar_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "millrace_bar",
	.fops = &bar_fops,
	.mode = 0666,
};

static int bar_probe(struct pci_dev *pdev, const struct pci_device_id *id)
{
	int error = pcim_enable_device(pdev);

	if (error)
		return error;
	bar_start = pci_resource_start(pdev, IVSHMEM_MEMORY_BAR);
	bar_size = pci_resource_len(pdev, IVSHMEM_MEMORY_BAR) - PAGE_SIZE;
	return misc_register(&bar_device);
}

static void bar_remove(struct pci_dev *pdev)
{
	misc_deregister(&bar_device);
}

static const struct pci_device_id bar_ids[] = {
	{ PCI_DEVICE(PCI_VENDOR_ID_REDHAT_QUMRANET, IVSHMEM_DEVICE_ID) },
	{},
};

static struct pci_driver bar_driver = {
	.name = "millrace_bar",
	.id_table = bar_ids,
	.probe = bar_probe,
	.remove = bar_remove,
};
module_pci_driver(bar_driver);

MODULE_DESCRIPTION("An ivshmem BAR as a dma-buf, for testing millrace");
MODULE_LICENSE("Dual MIT/GPL");
MODULE_IMPORT_DMA_BUF();
