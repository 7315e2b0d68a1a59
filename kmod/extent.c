// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Where a file's bytes are on its disk.
 *
 * The caller holds the inode lock, and a call that took it again would deadlock
 * once a writer is queued. XFS has a call that does not. ext4 need not have
 * one, so another worker makes it, and the caller can stop waiting for that.
 */

#include <linux/kthread.h>
#include <linux/mman.h>
#include <linux/sched/mm.h>
#include <linux/uaccess.h>

#include "millrace.h"

/* Bounds the search for the end of a hole. */
#define FIEMAP_WINDOW SZ_16M

#define PLAIN_EXTENT_FLAGS (FIEMAP_EXTENT_LAST | FIEMAP_EXTENT_MERGED)

#define SCRATCH_COUNT 64

/* How long a writer and a lookup may wait for each other. */
#define PATIENCE (FIEMAP_TAKES_LOCK ? 1 : HZ / 4)

/* Apart from the jobs' workers, all of which may be waiting for one. */
static struct workqueue_struct *askers;

/*
 * fiemap answers only into user memory. In a client's memory, another thread
 * could replace the answer with any disk address. Modules cannot create an
 * address space, so this one keeps that of the process that loaded it, which
 * the kernel already trusts entirely, and which normally exits at once.
 */
static struct mm_struct *scratch_mm;
static struct fiemap_extent __user *scratch;
static struct mutex scratch_locks[SCRATCH_COUNT];

/* Returns 1 and the first extent that ends after @pos, 0 for none, or an error.
 */
static int first_extent(struct inode *inode, u64 pos,
			struct fiemap_extent *found)
{
	unsigned int index = raw_smp_processor_id() % SCRATCH_COUNT;
	struct fiemap_extent_info info = {
		.fi_extents_max = 1,
		.fi_extents_start = &scratch[index],
	};
	int error;

	mutex_lock(&scratch_locks[index]);
	kthread_use_mm(scratch_mm);
	error = inode->i_op->fiemap(inode, &info, pos, FIEMAP_WINDOW);
	if (!error && copy_from_user(found, &scratch[index], sizeof(*found)))
		error = -EFAULT;
	kthread_unuse_mm(scratch_mm);
	mutex_unlock(&scratch_locks[index]);

	return error ?: info.fi_extents_mapped;
}

static void ask(struct work_struct *work)
{
	struct millrace_lookup *lookup =
		container_of(work, struct millrace_lookup, work);

	lookup->count =
		first_extent(lookup->inode, lookup->pos, &lookup->found);
	complete(&lookup->done);
}

/* An answer holds only if the caller had the lock from the question on. */
static int ask_and_wait(struct millrace_lookup *lookup, struct inode *inode,
			u64 pos)
{
	if (FIEMAP_TAKES_LOCK && rwsem_is_contended(&inode->i_rwsem))
		return -EAGAIN;

	lookup->inode = inode;
	lookup->pos = pos;
	queue_work(askers, &lookup->work);
	while (!wait_for_completion_timeout(&lookup->done, PATIENCE)) {
		if (rwsem_is_contended(&inode->i_rwsem))
			return -EAGAIN;
	}
	return lookup->count;
}

static int find_by_fiemap(struct millrace_lookup *lookup, struct inode *inode,
			  u64 pos, struct millrace_extent *extent)
{
	int count = ask_and_wait(lookup, inode, pos);
	const struct fiemap_extent *found = &lookup->found;

	if (count < 0)
		return count;

	if (!count || found->fe_logical > pos) {
		extent->file_pos = pos;
		extent->length =
			count ? found->fe_logical - pos : FIEMAP_WINDOW;
		return 0;
	}
	if (pos - found->fe_logical >= found->fe_length)
		return -EIO;

	extent->file_pos = found->fe_logical;
	extent->disk_pos = found->fe_physical;
	extent->length = found->fe_length;
	extent->mapped = !(found->fe_flags & ~PLAIN_EXTENT_FLAGS);
	return 0;
}

/*
 * XFS writes the file's dirty pages out first. It answers 0 for a hole or an
 * unwritten extent, and for every block of a reflinked or real-time file.
 */
static int find_by_bmap(struct inode *inode, u64 pos,
			struct millrace_extent *extent)
{
	sector_t block = pos >> inode->i_blkbits;
	int error = bmap(inode, &block);

	if (error)
		return error;

	extent->length = i_blocksize(inode);
	extent->file_pos = round_down(pos, extent->length);
	extent->disk_pos = block << inode->i_blkbits;
	extent->mapped = block != 0;
	return 0;
}

/* Passthrough commands are not confined to the partition, or even checked. */
static bool is_addressable(const struct millrace_source *source,
			   const struct millrace_extent *extent)
{
	u64 size = bdev_nr_bytes(source->bdev);

	return IS_ALIGNED(extent->file_pos | extent->disk_pos | extent->length,
			  source->lba_size) &&
	       extent->disk_pos <= size &&
	       extent->length <= size - extent->disk_pos;
}

/* @lookup is on the stack, and serves one hold of the inode lock. */
void millrace_lookup_begin(struct millrace_lookup *lookup)
{
	INIT_WORK_ONSTACK(&lookup->work, ask);
	init_completion(&lookup->done);
}

/* Only without the lock, which an unanswered question may be waiting for. */
void millrace_lookup_end(struct millrace_lookup *lookup)
{
	flush_work(&lookup->work);
	destroy_work_on_stack(&lookup->work);
}

/*
 * Finds a run that contains @pos, and leaves @extent alone on failure. After
 * -EAGAIN a writer is in the way, and this hold of the lock can find no more.
 */
int millrace_extent_find(const struct millrace_source *source,
			 struct millrace_lookup *lookup, u64 pos,
			 struct millrace_extent *extent)
{
	struct inode *inode = file_inode(source->file);
	struct millrace_extent found = {};
	int error;

	lockdep_assert_held(&inode->i_rwsem);
	error = source->is_xfs ? find_by_bmap(inode, pos, &found) :
				 find_by_fiemap(lookup, inode, pos, &found);
	if (error)
		return error;
	if (found.mapped && !is_addressable(source, &found))
		return -EIO;

	*extent = found;
	return 0;
}

int millrace_extent_init(void)
{
	unsigned long address;
	unsigned int index;

	for (index = 0; index < SCRATCH_COUNT; index++)
		mutex_init(&scratch_locks[index]);

	scratch_mm = get_task_mm(current);
	if (!scratch_mm)
		return -EINVAL;

	address =
		vm_mmap(NULL, 0, SCRATCH_COUNT * sizeof(*scratch),
			PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, 0);
	if (IS_ERR_VALUE(address)) {
		mmput(scratch_mm);
		return (long)address;
	}
	scratch = (struct fiemap_extent __user *)address;

	askers = alloc_workqueue("millrace-extents", WQ_UNBOUND, 0);
	if (!askers) {
		mmput(scratch_mm);
		return -ENOMEM;
	}
	return 0;
}

void millrace_extent_exit(void)
{
	destroy_workqueue(askers);
	mmput(scratch_mm);
}
