// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Regions of device memory, and their bus addresses for each controller. */

#include <linux/bsearch.h>
#include <linux/dma-buf.h>
#include <linux/pci.h>
#include <linux/slab.h>
#include <linux/uaccess.h>
#include <linux/version.h>
#include <linux/wait_bit.h>

#include "millrace.h"

/* Before 6.2, the plain calls did not expect the reservation lock. */
#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 2, 0)
#define dma_buf_map_attachment_unlocked dma_buf_map_attachment
#define dma_buf_unmap_attachment_unlocked dma_buf_unmap_attachment
#endif

struct millrace_region {
	struct kref ref; /* its handle, and each job inside it */
	atomic_t jobs;
	struct dma_buf *dmabuf;
};

struct segment {
	u64 offset;
	u64 length;
	dma_addr_t address;
};

/* A region as one controller sees it. It is freed with the region. */
struct millrace_mapping {
	struct list_head link;
	struct millrace_region *region;
	struct rw_semaphore pin; /* shared while commands use the addresses */
	struct device *controller; /* NULL once detached */
	struct dma_buf_attachment *attachment;
	struct sg_table *table;
	struct segment *segments;
	unsigned int segment_count;
};

static LIST_HEAD(mappings);
static DEFINE_MUTEX(mappings_lock);

/* PRP entries name whole pages, so every segment must be made of them. */
static int index_segments(struct millrace_mapping *mapping)
{
	struct scatterlist *sg;
	u64 offset = 0;
	unsigned int i;

	mapping->segment_count = mapping->table->nents;
	mapping->segments =
		kvcalloc(mapping->segment_count, sizeof(struct segment),
			 GFP_KERNEL_ACCOUNT);
	if (!mapping->segments)
		return -ENOMEM;

	for_each_sgtable_dma_sg(mapping->table, sg, i) {
		struct segment *segment = &mapping->segments[i];

		segment->offset = offset;
		segment->length = sg_dma_len(sg);
		segment->address = sg_dma_address(sg);
		if (!IS_ALIGNED(segment->address | segment->length,
				MILLRACE_PRP_SIZE))
			return -EINVAL;
		offset += segment->length;
	}
	return offset < mapping->region->dmabuf->size ? -EINVAL : 0;
}

/* The attachment is static, so the exporter cannot move the memory. */
static struct millrace_mapping *attach(struct millrace_region *region,
				       struct device *controller)
{
	struct millrace_mapping *mapping;
	int error;

	mapping = kzalloc(sizeof(*mapping), GFP_KERNEL_ACCOUNT);
	if (!mapping)
		return ERR_PTR(-ENOMEM);
	mapping->region = region;
	init_rwsem(&mapping->pin);

	mapping->attachment = dma_buf_attach(region->dmabuf, controller);
	error = PTR_ERR_OR_ZERO(mapping->attachment);
	if (error)
		goto free;
	mapping->table = dma_buf_map_attachment_unlocked(mapping->attachment,
							 DMA_FROM_DEVICE);
	error = PTR_ERR_OR_ZERO(mapping->table);
	if (error)
		goto detach;
	error = index_segments(mapping);
	if (error)
		goto unmap;

	mapping->controller = get_device(controller);
	list_add(&mapping->link, &mappings);
	return mapping;

unmap:
	kvfree(mapping->segments);
	dma_buf_unmap_attachment_unlocked(mapping->attachment, mapping->table,
					  DMA_FROM_DEVICE);
detach:
	dma_buf_detach(region->dmabuf, mapping->attachment);
free:
	kfree(mapping);
	return ERR_PTR(error);
}

static void detach(struct millrace_mapping *mapping)
{
	lockdep_assert_held(&mappings_lock);
	if (!mapping->controller)
		return;

	down_write(&mapping->pin);
	kvfree(mapping->segments);
	dma_buf_unmap_attachment_unlocked(mapping->attachment, mapping->table,
					  DMA_FROM_DEVICE);
	dma_buf_detach(mapping->region->dmabuf, mapping->attachment);
	put_device(mapping->controller);
	mapping->controller = NULL;
	up_write(&mapping->pin);
}

/* Maps the region for the source's controller, unless that has been done. */
struct millrace_mapping *
millrace_region_map(struct millrace_region *region,
		    const struct millrace_source *source)
{
	struct millrace_mapping *mapping;

	mutex_lock(&mappings_lock);
	list_for_each_entry(mapping, &mappings, link) {
		if (mapping->region == region &&
		    mapping->controller == source->controller)
			goto unlock;
	}
	/* While the disk lives, on_bus_event() is still to come. */
	if (disk_live(source->bdev->bd_disk))
		mapping = attach(region, source->controller);
	else
		mapping = ERR_PTR(-ENODEV);
unlock:
	mutex_unlock(&mappings_lock);
	return mapping;
}

/* Keeps the addresses valid until unpinned. Fails if the controller is gone. */
bool millrace_mapping_pin(struct millrace_mapping *mapping)
{
	down_read(&mapping->pin);
	if (mapping->controller)
		return true;
	up_read(&mapping->pin);
	return false;
}

void millrace_mapping_unpin(struct millrace_mapping *mapping)
{
	up_read(&mapping->pin);
}

static int compare_to_segment(const void *key, const void *element)
{
	const struct segment *segment = element;
	u64 offset = *(const u64 *)key;

	if (offset < segment->offset)
		return -1;
	return offset - segment->offset >= segment->length;
}

/* @offset must lie inside the region. */
dma_addr_t millrace_mapping_address(const struct millrace_mapping *mapping,
				    u64 offset)
{
	const struct segment *segment = __inline_bsearch(
		&offset, mapping->segments, mapping->segment_count,
		sizeof(*segment), compare_to_segment);

	return segment->address + (offset - segment->offset);
}

static void region_free(struct kref *ref)
{
	struct millrace_region *region =
		container_of(ref, struct millrace_region, ref);
	struct millrace_mapping *mapping, *next;

	mutex_lock(&mappings_lock);
	list_for_each_entry_safe(mapping, next, &mappings, link) {
		if (mapping->region != region)
			continue;
		detach(mapping);
		list_del(&mapping->link);
		kfree(mapping);
	}
	mutex_unlock(&mappings_lock);

	dma_buf_put(region->dmabuf);
	kfree(region);
}

/* Counts a job in. Returns NULL if the client has no such region. */
struct millrace_region *millrace_region_enter(struct millrace_client *client,
					      u32 handle)
{
	struct millrace_region *region;

	xa_lock(&client->regions);
	region = xa_load(&client->regions, handle);
	if (region) {
		kref_get(&region->ref);
		atomic_inc(&region->jobs);
	}
	xa_unlock(&client->regions);
	return region;
}

void millrace_region_leave(struct millrace_region *region)
{
	if (atomic_dec_and_test(&region->jobs))
		wake_up_var(&region->jobs);
	kref_put(&region->ref, region_free);
}

bool millrace_region_holds(const struct millrace_region *region, u64 offset,
			   u64 length)
{
	u64 size = region->dmabuf->size;

	return offset <= size && length <= size - offset;
}

static struct millrace_region *region_create(int dmabuf_fd)
{
	struct dma_buf *dmabuf = dma_buf_get(dmabuf_fd);
	struct millrace_region *region;

	if (IS_ERR(dmabuf))
		return ERR_CAST(dmabuf);
	if (!(dmabuf->file->f_mode & FMODE_WRITE)) {
		dma_buf_put(dmabuf);
		return ERR_PTR(-EACCES);
	}

	region = kzalloc(sizeof(*region), GFP_KERNEL_ACCOUNT);
	if (!region) {
		dma_buf_put(dmabuf);
		return ERR_PTR(-ENOMEM);
	}
	kref_init(&region->ref);
	region->dmabuf = dmabuf;
	return region;
}

long millrace_register(struct millrace_client *client,
		       struct millrace_register __user *arg)
{
	struct millrace_register request;
	struct millrace_region *region;
	int error = -EMFILE;
	u32 handle;

	if (copy_from_user(&request, arg, sizeof(request)))
		return -EFAULT;
	if (request.flags)
		return -EINVAL;

	region = region_create(request.dmabuf_fd);
	if (IS_ERR(region))
		return PTR_ERR(region);

	if (atomic_inc_return(&client->region_count) <= MILLRACE_MAX_REGIONS)
		error = xa_alloc_cyclic(&client->regions, &handle, region,
					xa_limit_31b, &client->next_region,
					GFP_KERNEL_ACCOUNT);
	if (error < 0) {
		atomic_dec(&client->region_count);
		kref_put(&region->ref, region_free);
		return error;
	}
	return handle;
}

long millrace_unregister(struct millrace_client *client,
			 struct millrace_unregister __user *arg)
{
	struct millrace_unregister request;
	struct millrace_region *region;
	int error;

	if (copy_from_user(&request, arg, sizeof(request)))
		return -EFAULT;
	if (request.flags)
		return -EINVAL;

	region = xa_erase(&client->regions, request.region);
	if (!region)
		return -ENOENT;
	atomic_dec(&client->region_count);

	error = wait_var_event_killable(&region->jobs,
					!atomic_read(&region->jobs));
	kref_put(&region->ref, region_free);
	return error;
}

void millrace_regions_abandon(struct millrace_client *client)
{
	struct millrace_region *region;
	unsigned long handle;

	xa_for_each(&client->regions, handle, region)
		kref_put(&region->ref, region_free);
	xa_destroy(&client->regions);
}

/*
 * A region can outlive a controller, whose IOMMU domain goes soon after its
 * driver does. This is the last moment at which the exporter can unmap.
 */
static int on_bus_event(struct notifier_block *block, unsigned long event,
			void *device)
{
	struct millrace_mapping *mapping;

	if (event != BUS_NOTIFY_UNBOUND_DRIVER)
		return NOTIFY_DONE;

	mutex_lock(&mappings_lock);
	list_for_each_entry(mapping, &mappings, link) {
		if (mapping->controller == device)
			detach(mapping);
	}
	mutex_unlock(&mappings_lock);
	return NOTIFY_OK;
}

static struct notifier_block bus_notifier = {
	.notifier_call = on_bus_event,
};

int millrace_region_init(void)
{
	return bus_register_notifier(&pci_bus_type, &bus_notifier);
}

void millrace_region_exit(void)
{
	bus_unregister_notifier(&pci_bus_type, &bus_notifier);
}
