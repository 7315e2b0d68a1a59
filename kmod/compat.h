/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Everything that differs between the kernel series that the module serves. */
#ifndef MILLRACE_COMPAT_H
#define MILLRACE_COMPAT_H

#include <linux/blk-mq.h>
#include <linux/module.h>
#include <linux/nvme.h>
#include <linux/version.h>

#define LINUX_SINCE(major, minor) \
	(LINUX_VERSION_CODE >= KERNEL_VERSION(major, minor, 0))

/* A change to what is declared or assumed here could still compile. */
#if !LINUX_SINCE(6, 1) || LINUX_SINCE(7, 4)
#error "millrace supports Linux 6.1 to 7.3"
#endif

/* md waits for the reads in flight before it changes an array's shape. */
#define MD_WAITS_FOR_READS LINUX_SINCE(6, 6)

/* ext4's fiemap takes the inode lock. A backport of that costs only time. */
#define FIEMAP_TAKES_LOCK LINUX_SINCE(6, 16)

/* Before 6.2, the plain calls did not expect the reservation lock. */
#if !LINUX_SINCE(6, 2)
#define dma_buf_map_attachment_unlocked dma_buf_map_attachment
#define dma_buf_unmap_attachment_unlocked dma_buf_unmap_attachment
#endif

#if LINUX_SINCE(6, 13)
#define MODULE_IMPORT_DMA_BUF() MODULE_IMPORT_NS("DMA_BUF")
#else
#define MODULE_IMPORT_DMA_BUF() MODULE_IMPORT_NS(DMA_BUF)
#endif

#if LINUX_SINCE(7, 0)
#define END_IO_PARAMETERS(rq, status) \
	struct request *rq, blk_status_t status, const struct io_comp_batch *iob
#else
#define END_IO_PARAMETERS(rq, status) struct request *rq, blk_status_t status
#endif

/* nvme-core exports this, but declares it in a header that is not installed. */
void nvme_init_request(struct request *req, struct nvme_command *cmd);

/* How struct nvme_request, from the same header, begins. */
struct nvme_request_head {
	struct nvme_command *cmd;
	union nvme_result result;
	u8 genctr;
	u8 retries;
	u8 flags;
	u16 status;
};

#endif /* MILLRACE_COMPAT_H */
