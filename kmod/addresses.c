// SPDX-License-Identifier: GPL-2.0 OR MIT
/* The addresses at which one controller reaches a dma-buf. */

#include <linux/bsearch.h>
#include <linux/dma-buf.h>
#include <linux/iommu.h>
#include <linux/pci.h>
#include <linux/slab.h>

#include "millrace.h"

struct millrace_segment {
	u64 offset;
	u64 length;
	dma_addr_t address;
	bool mapped_here; /* and not by the exporter */
};

/* A PCI device's memory, for the CPU and on the bus. */
struct bar {
	phys_addr_t start;
	pci_bus_addr_t bus_start;
	u64 size;
};

static bool bar_holds(const struct bar *bar,
		      const struct millrace_segment *segment)
{
	return segment->address >= bar->bus_start &&
	       segment->length <= bar->size &&
	       segment->address - bar->bus_start <= bar->size - segment->length;
}

/* Is the segment's address a bus address in some BAR? @bar is the last one. */
static bool find_bar(struct bar *bar, const struct millrace_segment *segment)
{
	struct pci_dev *device = NULL;
	int index;

	if (bar_holds(bar, segment))
		return true;
	for_each_pci_dev(device) {
		for (index = 0; index < PCI_STD_NUM_BARS; index++) {
			struct bar next = {
				.start = pci_resource_start(device, index),
				.size = pci_resource_len(device, index),
			};

			if (!(pci_resource_flags(device, index) &
			      IORESOURCE_MEM))
				continue;
			next.bus_start = pci_bus_address(device, index);
			if (bar_holds(&next, segment)) {
				*bar = next;
				pci_dev_put(device);
				return true;
			}
		}
	}
	return false;
}

/*
 * NVIDIA's exporter hands out raw bus addresses where it finds no DMA
 * operations on the controller. Behind a translating IOMMU those lead nowhere,
 * or into another of the controller's buffers.
 */
static int map_if_raw(struct device *controller, struct bar *bar,
		      struct millrace_segment *segment)
{
	struct iommu_domain *domain = iommu_get_domain_for_dev(controller);
	phys_addr_t target;

	if (!domain || !iommu_is_dma_domain(domain))
		return 0;

	target = iommu_iova_to_phys(domain, segment->address);
	/* It leads to a device's memory, so the exporter has mapped it. */
	if (target && !pfn_valid(PHYS_PFN(target)))
		return 0;
	if (!find_bar(bar, segment))
		return target ? 0 : MILLRACE_REFUSED_IOMMU;
	if (target)
		return MILLRACE_REFUSED_IOMMU;

	segment->address = dma_map_resource(
		controller, bar->start + (segment->address - bar->bus_start),
		segment->length, DMA_FROM_DEVICE, 0);
	if (dma_mapping_error(controller, segment->address))
		return MILLRACE_REFUSED_IOMMU;
	segment->mapped_here = true;
	return 0;
}

/* PRP entries name whole pages, so every segment must be made of them. */
static int index_segments(struct millrace_addresses *addresses)
{
	struct device *controller = addresses->attachment->dev;
	struct scatterlist *sg;
	struct bar bar = {};
	u64 offset = 0;
	unsigned int i;

	addresses->segments =
		kvcalloc(addresses->table->nents, sizeof(*addresses->segments),
			 GFP_KERNEL_ACCOUNT);
	if (!addresses->segments)
		return -ENOMEM;
	addresses->segment_count = addresses->table->nents;

	for_each_sgtable_dma_sg(addresses->table, sg, i) {
		struct millrace_segment *segment = &addresses->segments[i];
		int outcome;

		segment->offset = offset;
		segment->length = sg_dma_len(sg);
		segment->address = sg_dma_address(sg);
		if (!IS_ALIGNED(segment->address | segment->length,
				MILLRACE_PRP_SIZE))
			return MILLRACE_REFUSED_REGION;
		outcome = map_if_raw(controller, &bar, segment);
		if (outcome)
			return outcome;
		offset += segment->length;
	}
	return offset < addresses->attachment->dmabuf->size ?
		       MILLRACE_REFUSED_REGION :
		       0;
}

/*
 * The attachment is static, so the exporter cannot move the memory. Returns 0,
 * a refusal or an error. Only 0 leaves anything to put.
 */
int millrace_addresses_get(struct millrace_addresses *addresses,
			   struct dma_buf *dmabuf, struct device *controller)
{
	int outcome;

	*addresses = (struct millrace_addresses){};
	addresses->attachment = dma_buf_attach(dmabuf, controller);
	if (IS_ERR(addresses->attachment))
		return addresses->attachment == ERR_PTR(-ENOMEM) ?
			       -ENOMEM :
			       MILLRACE_REFUSED_REGION;

	addresses->table = dma_buf_map_attachment_unlocked(
		addresses->attachment, DMA_FROM_DEVICE);
	if (IS_ERR(addresses->table)) {
		dma_buf_detach(dmabuf, addresses->attachment);
		/* This is all that NVIDIA's exporter says of a full BAR1. */
		return addresses->table == ERR_PTR(-ENOMEM) ?
			       MILLRACE_REFUSED_BAR_FULL :
			       MILLRACE_REFUSED_REGION;
	}

	outcome = index_segments(addresses);
	if (outcome)
		millrace_addresses_put(addresses);
	return outcome;
}

void millrace_addresses_put(struct millrace_addresses *addresses)
{
	struct dma_buf_attachment *attachment = addresses->attachment;
	unsigned int i;

	for (i = 0; i < addresses->segment_count; i++) {
		const struct millrace_segment *segment =
			&addresses->segments[i];

		if (segment->mapped_here)
			dma_unmap_resource(attachment->dev, segment->address,
					   segment->length, DMA_FROM_DEVICE, 0);
	}
	kvfree(addresses->segments);
	dma_buf_unmap_attachment_unlocked(attachment, addresses->table,
					  DMA_FROM_DEVICE);
	dma_buf_detach(attachment->dmabuf, attachment);
}

static int compare_to_segment(const void *key, const void *element)
{
	const struct millrace_segment *segment = element;
	u64 offset = *(const u64 *)key;

	if (offset < segment->offset)
		return -1;
	return offset - segment->offset >= segment->length;
}

/* @offset must lie inside the dma-buf. */
dma_addr_t millrace_address_of(const struct millrace_addresses *addresses,
			       u64 offset)
{
	const struct millrace_segment *segment = __inline_bsearch(
		&offset, addresses->segments, addresses->segment_count,
		sizeof(*segment), compare_to_segment);

	return segment->address + (offset - segment->offset);
}
