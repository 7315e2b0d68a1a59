// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Regions of device memory, and the controllers that they are mapped for. */

#include <linux/dma-buf.h>
#include <linux/pci.h>
#include <linux/sched/mm.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include <linux/wait_bit.h>

#include "millrace.h"

struct millrace_region {
	struct kref ref; /* its handle, and each job inside it */
	atomic_t jobs;
	struct dma_buf *dmabuf;
};

/* A region as one controller sees it. It is freed with the region. */
struct millrace_mapping {
	struct list_head link;
	struct millrace_region *region;
	atomic_t pins; /* one for each command that uses the addresses */
	bool closed;
	struct device *controller; /* NULL once detached */
	struct millrace_addresses addresses;
};

static LIST_HEAD(mappings);
static DEFINE_MUTEX(mappings_lock);

static int attach(struct millrace_region *region, struct millrace_drive *drive)
{
	struct millrace_mapping *mapping;
	int outcome;

	/* While the disk lives, on_bus_event() is still to come. */
	if (test_bit(GD_DEAD, &drive->disk->state))
		return MILLRACE_REFUSED_REMOVED;

	mapping = kzalloc(sizeof(*mapping), GFP_KERNEL_ACCOUNT);
	if (!mapping)
		return -ENOMEM;
	outcome = millrace_addresses_get(&mapping->addresses, region->dmabuf,
					 drive->controller);
	if (outcome) {
		kfree(mapping);
		return outcome;
	}

	mapping->region = region;
	mapping->controller = get_device(drive->controller);
	list_add(&mapping->link, &mappings);
	drive->mapping = mapping;
	return 0;
}

static void detach(struct millrace_mapping *mapping)
{
	lockdep_assert_held(&mappings_lock);
	if (!mapping->controller)
		return;

	/* Pairs with the barrier in millrace_mapping_pin(). */
	smp_store_mb(mapping->closed, true);
	wait_var_event(&mapping->pins, !atomic_read_acquire(&mapping->pins));
	millrace_addresses_put(&mapping->addresses);
	put_device(mapping->controller);
	mapping->controller = NULL;
}

/* Gives the drive its mapping. Returns 0, a refusal or an error. */
int millrace_region_map(struct millrace_region *region,
			struct millrace_drive *drive)
{
	struct millrace_mapping *mapping;
	unsigned int flags;
	int outcome = 0;

	if (drive->mapping)
		return 0;

	/* A trace may be waiting for the lock, and an array for the trace. */
	flags = memalloc_noio_save();
	mutex_lock(&mappings_lock);
	list_for_each_entry(mapping, &mappings, link) {
		if (mapping->region == region &&
		    mapping->controller == drive->controller)
			drive->mapping = mapping;
	}
	if (!drive->mapping)
		outcome = attach(region, drive);
	mutex_unlock(&mappings_lock);
	memalloc_noio_restore(flags);
	return outcome;
}

/* The addresses stay valid until unpinned. NULL if the controller is gone. */
const struct millrace_addresses *
millrace_mapping_pin(struct millrace_mapping *mapping)
{
	atomic_inc(&mapping->pins);
	/* Pairs with the barrier in detach(). */
	smp_mb__after_atomic();
	if (!READ_ONCE(mapping->closed))
		return &mapping->addresses;
	millrace_mapping_unpin(mapping);
	return NULL;
}

void millrace_mapping_unpin(struct millrace_mapping *mapping)
{
	if (atomic_dec_and_test(&mapping->pins))
		wake_up_var(&mapping->pins);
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
