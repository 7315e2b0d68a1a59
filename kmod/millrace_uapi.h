/* SPDX-License-Identifier: (GPL-2.0 WITH Linux-syscall-note) OR MIT */
/*
 * The interface of /dev/millrace, for C and C++.
 *
 * Every ioctl may be called from many threads at once. Region and job handles
 * are positive, and mean something only on the open file that returned them.
 */
#ifndef MILLRACE_UAPI_H
#define MILLRACE_UAPI_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define MILLRACE_DEVICE_PATH "/dev/millrace"
#define MILLRACE_ABI_VERSION 1

#define MILLRACE_MIN_BLOCK_SIZE 1024
#define MILLRACE_MAX_BLOCK_SIZE 32768
#define MILLRACE_MAX_BLOCKS 4096 /* in one job */
#define MILLRACE_MAX_JOBS 1024 /* uncollected, on one open file */
#define MILLRACE_MAX_REGIONS 1024 /* on one open file */
#define MILLRACE_MAX_DRIVES \
	32 /* beneath one file system, counting each path \
	    */
#define MILLRACE_OFFSET_ALIGN 512

/* Why a file cannot be read by DMA. */
enum millrace_refusal {
	MILLRACE_ELIGIBLE = 0,
	MILLRACE_REFUSED_NOT_REGULAR = 1,
	MILLRACE_REFUSED_NOT_READABLE = 2,
	MILLRACE_REFUSED_FILESYSTEM = 3,
	MILLRACE_REFUSED_ENCRYPTED = 4,
	MILLRACE_REFUSED_DAX = 5,
	MILLRACE_REFUSED_NO_DIRECT_IO = 6,
	MILLRACE_REFUSED_STACKED = 7,
	MILLRACE_REFUSED_MULTIPATH = 8,
	MILLRACE_REFUSED_NOT_NVME = 9,
	MILLRACE_REFUSED_NOT_PCI = 10,
	MILLRACE_REFUSED_METADATA = 11,
	MILLRACE_REFUSED_ZONED = 12,
	MILLRACE_REFUSED_REMOVED = 13,
	/* These four depend on the job, so only a submission reports them. */
	MILLRACE_REFUSED_BLOCK_SIZE = 14,
	MILLRACE_REFUSED_REGION = 15,
	MILLRACE_REFUSED_BAR_FULL = 16,
	MILLRACE_REFUSED_IOMMU = 17,

	MILLRACE_REFUSED_RAID_LEVEL = 18,
	MILLRACE_REFUSED_ARRAY_DOWN = 19,
	MILLRACE_REFUSED_DRIVE_COUNT = 20,
};

/*
 * What became of one block. Zero is never reported, so a cleared array cannot
 * pass for a delivery.
 */
enum millrace_block_status {
	MILLRACE_BLOCK_DMA = 1, /* in its frame of the region */
	MILLRACE_BLOCK_COPIED = 2, /* in its frame of the host buffer */
	MILLRACE_BLOCK_PAST_END = 3,
	MILLRACE_BLOCK_UNMAPPED = 4,
	MILLRACE_BLOCK_IO_ERROR = 5, /* its frames may hold anything */
	MILLRACE_BLOCK_NO_MEMORY = 6, /* its frames may hold anything */
	MILLRACE_BLOCK_REFUSED = 7,
};

/*
 * The fields after @refusal are zero unless it is MILLRACE_ELIGIBLE. Of an
 * array, the namespace and the controller are those of its first chunk.
 */
struct millrace_probe {
	__s32 fd; /* in */
	__u32 refusal; /* enum millrace_refusal */
	__u32 namespace_id;
	__u32 lba_size; /* bytes */
	__u32 max_transfer; /* bytes in one NVMe command */
	__u32 reserved;
	__u64 partition_start; /* bytes into @disk */
	char controller[32]; /* "nvme0" */
	char disk[32]; /* "nvme0n1" or "md0" */
	char pci_address[32]; /* "0000:01:00.0" */
};

struct millrace_register {
	__s32 dmabuf_fd; /* open for writing; may be closed afterwards */
	__u32 flags; /* zero */
};

struct millrace_unregister {
	__u32 region;
	__u32 flags; /* zero */
};

/*
 * Copy only blocks that are newer in the page cache than on the drive, and read
 * clean cached blocks by DMA. A canary read needs this to be sure of a DMA.
 */
#define MILLRACE_SUBMIT_DMA_CLEAN (1U << 0)

/*
 * Entry i of @blocks lands either in the region, at @region_offset +
 * i * @block_size, or in host memory, at @host_buffer + i * @block_size. The
 * list may be in any order, and may repeat a block.
 */
struct millrace_submit {
	__s32 fd; /* may be closed once the ioctl returns */
	__u32 region;
	__u32 block_size; /* a power of two */
	__u32 block_count;
	__u64 blocks; /* address of __u32[block_count], read before returning */
	__u64 region_offset; /* a multiple of MILLRACE_OFFSET_ALIGN */
	__u64 host_buffer; /* address of block_count * block_size bytes */
	__u32 flags; /* MILLRACE_SUBMIT_* */
	__u32 refusal; /* out, with EOPNOTSUPP: enum millrace_refusal */
};

struct millrace_wait {
	__u32 job;
	__s32 timeout_ms; /* 0 polls; a negative value never expires */
	__u64 statuses; /* address of __u8[block_count], filled on success */
	__u32 block_count; /* as submitted */
	__u32 commands; /* out: how many NVMe commands the job issued */
};

#define MILLRACE_IOC_TYPE 0xB9

/* Returns MILLRACE_ABI_VERSION. */
#define MILLRACE_IOC_VERSION _IO(MILLRACE_IOC_TYPE, 0x40)
/* Succeeds for any open descriptor, eligible or not. */
#define MILLRACE_IOC_PROBE _IOWR(MILLRACE_IOC_TYPE, 0x41, struct millrace_probe)
/* Returns the region's handle. */
#define MILLRACE_IOC_REGISTER \
	_IOW(MILLRACE_IOC_TYPE, 0x42, struct millrace_register)
/* Returns once no job can write to the region any more. */
#define MILLRACE_IOC_UNREGISTER \
	_IOW(MILLRACE_IOC_TYPE, 0x43, struct millrace_unregister)
/*
 * Returns the job's handle. It waits for neither the lock nor a read, but does
 * for an array that is suspended or a path that is being reset.
 */
#define MILLRACE_IOC_SUBMIT \
	_IOWR(MILLRACE_IOC_TYPE, 0x44, struct millrace_submit)
/* Success ends the handle's life. After ETIMEDOUT or EINTR, wait again. */
#define MILLRACE_IOC_WAIT _IOWR(MILLRACE_IOC_TYPE, 0x45, struct millrace_wait)

#ifndef __KERNEL__

static inline const char *millrace_refusal_text(__u32 refusal)
{
	switch (refusal) {
	case MILLRACE_ELIGIBLE:
		return "eligible";
	case MILLRACE_REFUSED_NOT_REGULAR:
		return "not a regular file";
	case MILLRACE_REFUSED_NOT_READABLE:
		return "the descriptor does not allow reading";
	case MILLRACE_REFUSED_FILESYSTEM:
		return "the file system is neither ext4 nor XFS";
	case MILLRACE_REFUSED_ENCRYPTED:
		return "the file is encrypted";
	case MILLRACE_REFUSED_DAX:
		return "the file uses DAX";
	case MILLRACE_REFUSED_NO_DIRECT_IO:
		return "the file uses data journaling, inline data or fs-verity";
	case MILLRACE_REFUSED_STACKED:
		return "the file is on LVM, the device mapper or another stacked disk";
	case MILLRACE_REFUSED_MULTIPATH:
		return "the multipath namespace has no usable path";
	case MILLRACE_REFUSED_NOT_NVME:
		return "a disk beneath the file is not an NVMe namespace";
	case MILLRACE_REFUSED_NOT_PCI:
		return "the controller is not run by the stock PCI NVMe driver";
	case MILLRACE_REFUSED_METADATA:
		return "the namespace is formatted with metadata";
	case MILLRACE_REFUSED_ZONED:
		return "the namespace is zoned";
	case MILLRACE_REFUSED_REMOVED:
		return "the disk has been removed";
	case MILLRACE_REFUSED_BLOCK_SIZE:
		return "the block size is below the drive's LBA size";
	case MILLRACE_REFUSED_REGION:
		return "the region cannot be mapped for the controller";
	case MILLRACE_REFUSED_BAR_FULL:
		return "the device's BAR has no room for the region";
	case MILLRACE_REFUSED_IOMMU:
		return "the region's addresses do not pass the controller's IOMMU";
	case MILLRACE_REFUSED_RAID_LEVEL:
		return "the array is not a RAID0, or is being reshaped";
	case MILLRACE_REFUSED_ARRAY_DOWN:
		return "the array has lost a member, or is suspended";
	case MILLRACE_REFUSED_DRIVE_COUNT:
		return "the array has more than 32 drives or paths";
	default:
		return "unknown refusal";
	}
}

/* What an administrator can do about it. Empty if it is the caller's fault. */
static inline const char *millrace_refusal_remedy(__u32 refusal)
{
	switch (refusal) {
	case MILLRACE_REFUSED_FILESYSTEM:
		return "move the file to ext4 or XFS";
	case MILLRACE_REFUSED_ENCRYPTED:
		return "move the file to a directory without fscrypt";
	case MILLRACE_REFUSED_DAX:
		return "mount the file system with dax=never";
	case MILLRACE_REFUSED_NO_DIRECT_IO:
		return "mount with data=ordered, and clear the file's attributes";
	case MILLRACE_REFUSED_STACKED:
	case MILLRACE_REFUSED_NOT_NVME:
	case MILLRACE_REFUSED_RAID_LEVEL:
	case MILLRACE_REFUSED_DRIVE_COUNT:
	case MILLRACE_REFUSED_ZONED:
		return "use a file system directly on an NVMe drive, or on an md RAID0 of some";
	case MILLRACE_REFUSED_MULTIPATH:
		return "see \"nvme list-subsys\" for the state of its paths";
	case MILLRACE_REFUSED_NOT_PCI:
		return "use a local drive, or GPUDirect Storage";
	case MILLRACE_REFUSED_METADATA:
	case MILLRACE_REFUSED_BLOCK_SIZE:
		return "use a namespace with plain 512-byte or 4 kB sectors";
	case MILLRACE_REFUSED_REMOVED:
	case MILLRACE_REFUSED_ARRAY_DOWN:
	case MILLRACE_REFUSED_REGION:
		return "see the kernel's log";
	case MILLRACE_REFUSED_BAR_FULL:
		return "enable resizable BAR in the firmware, or stop the BAR's other users";
	case MILLRACE_REFUSED_IOMMU:
		return "boot with iommu=pt";
	default:
		return "";
	}
}

static inline const char *millrace_block_status_text(__u8 status)
{
	switch (status) {
	case MILLRACE_BLOCK_DMA:
		return "read by DMA";
	case MILLRACE_BLOCK_COPIED:
		return "copied from the page cache";
	case MILLRACE_BLOCK_PAST_END:
		return "not wholly inside the file";
	case MILLRACE_BLOCK_UNMAPPED:
		return "in a hole, or an unwritten or shared extent";
	case MILLRACE_BLOCK_IO_ERROR:
		return "I/O error";
	case MILLRACE_BLOCK_NO_MEMORY:
		return "out of kernel memory";
	case MILLRACE_BLOCK_REFUSED:
		return "the file is no longer eligible";
	default:
		return "unknown status";
	}
}

#endif /* !__KERNEL__ */
#endif /* MILLRACE_UAPI_H */
