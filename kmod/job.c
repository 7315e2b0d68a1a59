// SPDX-License-Identifier: GPL-2.0 OR MIT
/* A job's life: checked, queued, run by a worker, and collected. */

#include <linux/log2.h>
#include <linux/mm.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "millrace.h"

static struct workqueue_struct *workers;

static void job_free(struct kref *ref)
{
	kfree(container_of(ref, struct millrace_job, ref));
}

/* Also undoes a job_acquire() that stopped half-way. */
static void job_release(struct millrace_job *job)
{
	if (job->host_page_count)
		unpin_user_pages_dirty_lock(job->host_pages,
					    job->host_page_count,
					    job->host_written);
	kvfree(job->host_pages);
	kvfree(job->blocks);
	if (job->region)
		millrace_region_leave(job->region);
	if (job->source.file)
		millrace_source_close(&job->source);
}

static void job_run(struct work_struct *work)
{
	struct millrace_job *job =
		container_of(work, struct millrace_job, work);

	millrace_read(job);
	job_release(job);
	complete_all(&job->done);
	kref_put(&job->ref, job_free);
}

/*
 * Pinned now, so that the worker never faults on the caller's memory: a fault
 * that the caller chose to stall would hold the inode lock for good.
 */
static int pin_host_buffer(struct millrace_job *job, u64 address, u32 length)
{
	u32 pages;
	int pinned;

	if (!access_ok(u64_to_user_ptr(address), length))
		return -EFAULT;

	job->host_offset = offset_in_page(address);
	pages = DIV_ROUND_UP(job->host_offset + length, PAGE_SIZE);
	job->host_pages = kvmalloc_array(pages, sizeof(*job->host_pages),
					 GFP_KERNEL_ACCOUNT);
	if (!job->host_pages)
		return -ENOMEM;

	pinned = pin_user_pages_fast(address & PAGE_MASK, pages, FOLL_WRITE,
				     job->host_pages);
	if (pinned < 0)
		return pinned;
	job->host_page_count = pinned;
	return pinned == pages ? 0 : -EFAULT;
}

/* Takes hold of all that the job will use. Returns 0, a refusal or an error. */
static int job_acquire(struct millrace_job *job, struct millrace_client *client,
		       const struct millrace_submit *request)
{
	u32 length = job->block_count * job->block_size;
	struct millrace_drive *drive;
	u32 *blocks;
	int outcome;

	outcome = millrace_source_open(&job->source, request->fd);
	if (outcome)
		return outcome;
	if (job->block_size < job->source.lba_size)
		return MILLRACE_REFUSED_BLOCK_SIZE;

	job->region = millrace_region_enter(client, request->region);
	if (!job->region)
		return -ENOENT;
	if (!millrace_region_holds(job->region, job->region_offset, length))
		return -ERANGE;
	for_each_drive(drive, &job->source) {
		outcome = millrace_region_map(job->region, drive);
		if (outcome)
			return outcome;
	}

	blocks = vmemdup_user(u64_to_user_ptr(request->blocks),
			      job->block_count * sizeof(*blocks));
	if (IS_ERR(blocks))
		return PTR_ERR(blocks);
	job->blocks = blocks;

	return pin_host_buffer(job, request->host_buffer, length);
}

static struct millrace_job *job_create(const struct millrace_submit *request)
{
	struct millrace_job *job;

	job = kzalloc(struct_size(job, statuses, request->block_count),
		      GFP_KERNEL_ACCOUNT);
	if (!job)
		return NULL;

	/* One reference for the handle, and one for the worker. */
	kref_init(&job->ref);
	kref_get(&job->ref);
	INIT_WORK(&job->work, job_run);
	init_completion(&job->done);
	job->flags = request->flags;
	job->block_size = request->block_size;
	job->block_count = request->block_count;
	job->region_offset = request->region_offset;
	return job;
}

static bool is_well_formed(const struct millrace_submit *request)
{
	return !(request->flags & ~MILLRACE_SUBMIT_DMA_CLEAN) &&
	       is_power_of_2(request->block_size) &&
	       request->block_size >= MILLRACE_MIN_BLOCK_SIZE &&
	       request->block_size <= MILLRACE_MAX_BLOCK_SIZE &&
	       request->block_count >= 1 &&
	       request->block_count <= MILLRACE_MAX_BLOCKS &&
	       IS_ALIGNED(request->region_offset, MILLRACE_OFFSET_ALIGN);
}

long millrace_submit(struct millrace_client *client,
		     struct millrace_submit __user *arg)
{
	struct millrace_submit request;
	struct millrace_job *job;
	int outcome;
	u32 handle;

	if (copy_from_user(&request, arg, sizeof(request)))
		return -EFAULT;
	if (!is_well_formed(&request))
		return -EINVAL;

	job = job_create(&request);
	if (!job)
		return -ENOMEM;

	if (atomic_inc_return(&client->job_count) > MILLRACE_MAX_JOBS)
		outcome = -EAGAIN;
	else
		outcome = job_acquire(job, client, &request);
	if (outcome)
		goto fail;

	outcome = xa_alloc_cyclic(&client->jobs, &handle, job, xa_limit_31b,
				  &client->next_job, GFP_KERNEL_ACCOUNT);
	if (outcome < 0)
		goto fail;

	queue_work(workers, &job->work);
	return handle;

fail:
	atomic_dec(&client->job_count);
	job_release(job);
	kfree(job);
	if (outcome < 0)
		return outcome;
	return put_user(outcome, &arg->refusal) ? -EFAULT : -EOPNOTSUPP;
}

static int job_report(struct millrace_job *job,
		      const struct millrace_wait *request,
		      struct millrace_wait __user *arg)
{
	long left = MAX_SCHEDULE_TIMEOUT;

	if (request->block_count != job->block_count)
		return -EINVAL;

	if (request->timeout_ms >= 0)
		left = msecs_to_jiffies(request->timeout_ms);
	left = wait_for_completion_interruptible_timeout(&job->done, left);
	if (left < 0)
		return -EINTR;
	if (!left)
		return -ETIMEDOUT;

	if (copy_to_user(u64_to_user_ptr(request->statuses), job->statuses,
			 job->block_count) ||
	    put_user(job->commands, &arg->commands))
		return -EFAULT;
	return 0;
}

/* Of several threads that wait for one job, exactly one collects it. */
static int job_collect(struct millrace_client *client, u32 handle,
		       struct millrace_job *job)
{
	if (xa_cmpxchg(&client->jobs, handle, job, NULL, 0) != job)
		return -ENOENT;
	atomic_dec(&client->job_count);
	kref_put(&job->ref, job_free);
	return 0;
}

long millrace_wait(struct millrace_client *client,
		   struct millrace_wait __user *arg)
{
	struct millrace_wait request;
	struct millrace_job *job;
	int error;

	if (copy_from_user(&request, arg, sizeof(request)))
		return -EFAULT;

	xa_lock(&client->jobs);
	job = xa_load(&client->jobs, request.job);
	if (job)
		kref_get(&job->ref);
	xa_unlock(&client->jobs);
	if (!job)
		return -ENOENT;

	error = job_report(job, &request, arg);
	if (!error)
		error = job_collect(client, request.job, job);
	kref_put(&job->ref, job_free);
	return error;
}

void millrace_jobs_abandon(struct millrace_client *client)
{
	struct millrace_job *job;
	unsigned long handle;

	xa_for_each(&client->jobs, handle, job) {
		WRITE_ONCE(job->abandoned, true);
		kref_put(&job->ref, job_free);
	}
	xa_destroy(&client->jobs);
}

int millrace_job_init(void)
{
	workers = alloc_workqueue("millrace", WQ_UNBOUND, 0);
	return workers ? 0 : -ENOMEM;
}

/* Waits for abandoned jobs, which hold no reference to the module. */
void millrace_job_exit(void)
{
	destroy_workqueue(workers);
}
