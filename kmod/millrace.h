/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * What the module's files share.
 *
 * Lock order: the inode lock, a trace, the list of mappings, a mapping's pins.
 */
#ifndef MILLRACE_H
#define MILLRACE_H

#include <linux/blkdev.h>
#include <linux/completion.h>
#include <linux/fiemap.h>
#include <linux/fs.h>
#include <linux/kref.h>
#include <linux/sizes.h>
#include <linux/workqueue.h>
#include <linux/xarray.h>

#include "compat.h"
#include "millrace_uapi.h"

/* The NVMe driver always runs a controller with pages of this size. */
#define MILLRACE_PRP_SIZE SZ_4K

/* Small enough that a command's PRP list never needs a second page. */
#define MILLRACE_MAX_TRANSFER SZ_1M

struct millrace_region;
struct millrace_mapping;
struct millrace_segment;
struct dma_buf;

/* One open of /dev/millrace. */
struct millrace_client {
	struct xarray regions;
	struct xarray jobs;
	u32 next_region;
	u32 next_job;
	atomic_t region_count;
	atomic_t job_count;
};

/* An NVMe namespace, through one controller. */
struct millrace_drive {
	struct gendisk *disk;
	struct device *controller; /* the PCI function */
	struct millrace_mapping *mapping; /* kept alive by the job's region */
	char controller_name[32];
	u32 namespace_id;
	u32 lba_size;
	u32 max_transfer;
};

/* An eligible file, and the drives that have been met beneath it. */
struct millrace_source {
	struct file *file;
	struct block_device *bdev; /* kept alive by @file */
	u32 lba_size;
	u32 max_transfer;
	bool is_xfs;
	unsigned int drive_count;
	struct millrace_drive drives[MILLRACE_MAX_DRIVES];
};

#define for_each_drive(drive, source) \
	for (drive = (source)->drives; \
	     drive < (source)->drives + (source)->drive_count; drive++)

struct millrace_addresses {
	struct dma_buf_attachment *attachment;
	struct sg_table *table;
	struct millrace_segment *segments;
	unsigned int segment_count;
};

struct millrace_job {
	struct kref ref;
	struct work_struct work;
	struct completion done;
	bool abandoned; /* the client has closed, so nobody wants the rest */

	u32 flags;
	u32 block_size;
	u32 block_count;
	u64 region_offset;

	/* Released before @done completes. */
	struct millrace_source source;
	struct millrace_region *region;

	u32 *blocks;
	struct page **host_pages;
	u32 host_page_count;
	u32 host_offset; /* into the first page */
	bool host_written;

	u32 commands;
	u8 statuses[];
};

/* A run of a file's bytes, and where they start in the partition. */
struct millrace_extent {
	u64 file_pos;
	u64 disk_pos;
	u64 length;
	bool mapped; /* @disk_pos is valid, and holds written data */
};

/* A run of a disk's bytes, and where they go among a job's frames. */
struct millrace_transfer {
	u64 disk_pos;
	u32 frame_pos;
	u32 length;
};

/* A question to ext4, which another worker asks. */
struct millrace_lookup {
	struct work_struct work;
	struct completion done;
	struct inode *inode;
	u64 pos;
	int count; /* of extents found, or an error */
	struct fiemap_extent found;
};

/* What the drives are to read under one hold of the inode lock. */
struct millrace_dma {
	struct millrace_job *job;
	struct millrace_transfer next; /* still growing */
	struct list_head runs; /* of the file system's disk */
	struct list_head commands;
};

/* Reads of a stacked disk, caught on their way down. */
struct millrace_trace {
	struct block_device *bdev;
	unsigned long revision; /* of an array, when the trace began */
	struct bio *held;
	bool may_hold;
	atomic_t pending;
	struct completion ended;
	unsigned int allocation_flags;
};

/* Returns 0, a refusal or an error. */
typedef int millrace_visit_fn(void *context, struct gendisk *disk,
			      struct millrace_transfer part);

/* stack.c */
int millrace_stack_init(void);
void millrace_stack_exit(void);
void millrace_trace_begin(struct millrace_trace *trace,
			  struct block_device *bdev);
int millrace_trace_follow(struct millrace_trace *trace,
			  struct millrace_transfer run,
			  millrace_visit_fn *visit, void *context);
bool millrace_trace_end(struct millrace_trace *trace);
int millrace_survey(struct block_device *bdev, millrace_visit_fn *visit,
		    void *context);

/* drive.c */
enum millrace_refusal millrace_drive_get(struct millrace_source *source,
					 struct gendisk *disk,
					 struct millrace_drive **found);
void millrace_drives_put(struct millrace_source *source);

/* addresses.c */
int millrace_addresses_get(struct millrace_addresses *addresses,
			   struct dma_buf *dmabuf, struct device *controller);
void millrace_addresses_put(struct millrace_addresses *addresses);
dma_addr_t millrace_address_of(const struct millrace_addresses *addresses,
			       u64 offset);

/* source.c */
enum millrace_refusal millrace_check_file(struct file *file);
int millrace_source_open(struct millrace_source *source, int fd);
void millrace_source_close(struct millrace_source *source);
long millrace_probe(struct millrace_probe __user *arg);

/* region.c */
int millrace_region_init(void);
void millrace_region_exit(void);
long millrace_register(struct millrace_client *client,
		       struct millrace_register __user *arg);
long millrace_unregister(struct millrace_client *client,
			 struct millrace_unregister __user *arg);
void millrace_regions_abandon(struct millrace_client *client);
struct millrace_region *millrace_region_enter(struct millrace_client *client,
					      u32 handle);
void millrace_region_leave(struct millrace_region *region);
bool millrace_region_holds(const struct millrace_region *region, u64 offset,
			   u64 length);
int millrace_region_map(struct millrace_region *region,
			struct millrace_drive *drive);
const struct millrace_addresses *
millrace_mapping_pin(struct millrace_mapping *mapping);
void millrace_mapping_unpin(struct millrace_mapping *mapping);

/* job.c */
int millrace_job_init(void);
void millrace_job_exit(void);
long millrace_submit(struct millrace_client *client,
		     struct millrace_submit __user *arg);
long millrace_wait(struct millrace_client *client,
		   struct millrace_wait __user *arg);
void millrace_jobs_abandon(struct millrace_client *client);

/* read.c */
void millrace_read(struct millrace_job *job);

/* extent.c */
int millrace_extent_init(void);
void millrace_extent_exit(void);
void millrace_lookup_begin(struct millrace_lookup *lookup);
void millrace_lookup_end(struct millrace_lookup *lookup);
int millrace_extent_find(const struct millrace_source *source,
			 struct millrace_lookup *lookup, u64 pos,
			 struct millrace_extent *extent);

/* dma.c */
void millrace_dma_begin(struct millrace_dma *dma, struct millrace_job *job);
void millrace_dma_add(struct millrace_dma *dma, struct millrace_transfer piece);
void millrace_dma_finish(struct millrace_dma *dma);

static inline u8 millrace_error_status(int error)
{
	return error == -ENOMEM ? MILLRACE_BLOCK_NO_MEMORY :
				  MILLRACE_BLOCK_IO_ERROR;
}

#endif /* MILLRACE_H */
