/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR MIT */
/* The interface of /dev/millrace_bar, the test guest's stand-in for a GPU. */
#ifndef MILLRACE_BAR_H
#define MILLRACE_BAR_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define MILLRACE_BAR_PATH "/dev/millrace_bar"

/* Pages lie backwards in the BAR, each before a gap, over twice the size. */
#define MILLRACE_BAR_SCATTERED (1U << 0)
/* The dma-buf is not open for writing. */
#define MILLRACE_BAR_READ_ONLY (1U << 1)
/* No device can attach, as when PCIe has no route to a GPU. */
#define MILLRACE_BAR_UNREACHABLE (1U << 2)
/* Addresses are the bus's, and not mapped for the importer, as NVIDIA's can be.
 */
#define MILLRACE_BAR_RAW (1U << 3)
/* As that, but they lie in no BAR. */
#define MILLRACE_BAR_ASTRAY (1U << 4)
/* Only MILLRACE_BAR_WINDOW bytes can be mapped, as through a small BAR1. */
#define MILLRACE_BAR_SMALL (1U << 5)

#define MILLRACE_BAR_WINDOW (256 << 20)

/*
 * Offsets and sizes are multiples of the page size. Nothing is allocated or
 * cleared: exports that overlap in the BAR share their bytes.
 *
 * DMA to the @lost_size bytes at @lost_offset of the buffer reports success and
 * never arrives, like one that an IOMMU or a PCIe switch has dropped.
 */
struct millrace_bar_export {
	__u64 bar_offset;
	__u64 size;
	__u64 lost_offset;
	__u64 lost_size;
	__u64 flags;
};

/* Returns a dma-buf's descriptor, which mmap() accepts with MAP_SHARED. */
#define MILLRACE_BAR_IOC_EXPORT _IOW(0xB9, 0x60, struct millrace_bar_export)
/* Returns how many DMA mappings exist, over all buffers and devices. */
#define MILLRACE_BAR_IOC_MAPPINGS _IO(0xB9, 0x61)

#endif /* MILLRACE_BAR_H */
