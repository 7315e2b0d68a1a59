#include "engine/transport/module.h"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <numeric>

namespace millrace::engine {

namespace {

void require_eligible(uint32_t refusal) {
  if (refusal == MILLRACE_ELIGIBLE) return;
  const std::string remedy = millrace_refusal_remedy(refusal);
  throw std::runtime_error(millrace_refusal_text(refusal) + (remedy.empty() ? "" : " (" + remedy + ")"));
}

}  // namespace

Module::Module(const Descriptor& dma_buf) : device_(open(MILLRACE_DEVICE_PATH, O_RDWR | O_CLOEXEC)) {
  if (!device_ && errno == ENOENT) throw std::runtime_error("the kernel module is not loaded");
  check(device_.get(), "could not open " MILLRACE_DEVICE_PATH);
  if (ioctl(device_.get(), MILLRACE_IOC_VERSION) != MILLRACE_ABI_VERSION) {
    throw std::runtime_error("the kernel module belongs to another version of pg_millrace");
  }
  millrace_register request{dma_buf.get(), 0};
  region_ = check(ioctl(device_.get(), MILLRACE_IOC_REGISTER, &request), "could not register the device's memory");
}

millrace_probe Module::probe(int file) const {
  millrace_probe drive{};
  drive.fd = file;
  check(ioctl(device_.get(), MILLRACE_IOC_PROBE, &drive), "could not probe the table's file");
  require_eligible(drive.refusal);
  return drive;
}

Module::Job::Job(const Module& module, const Order& order)
    : module_(module.device_.get()), statuses_(order.copies.size() / order.block_size) {
  std::vector<uint32_t> blocks(statuses_.size());
  std::iota(blocks.begin(), blocks.end(), order.first_block);
  millrace_submit request{.fd = order.file,
                          .region = module.region_,
                          .block_size = order.block_size,
                          .block_count = static_cast<uint32_t>(blocks.size()),
                          .blocks = reinterpret_cast<uintptr_t>(blocks.data()),
                          .region_offset = order.region_offset,
                          .host_buffer = reinterpret_cast<uintptr_t>(order.copies.data()),
                          .flags = order.even_if_cached ? MILLRACE_SUBMIT_DMA_CLEAN : 0,
                          .refusal = MILLRACE_ELIGIBLE};
  handle_ = ioctl(module_, MILLRACE_IOC_SUBMIT, &request);
  require_eligible(request.refusal);
  check(handle_, "could not submit a read to the kernel module");
}

Module::Job::~Job() { collect(); }

std::span<const uint8_t> Module::Job::wait() {
  check(collect(), "could not wait for the kernel module");
  return statuses_;
}

int Module::Job::collect() noexcept {
  if (handle_ == 0) return 0;
  millrace_wait request{.job = static_cast<uint32_t>(std::exchange(handle_, 0)),
                        .timeout_ms = -1,
                        .statuses = reinterpret_cast<uintptr_t>(statuses_.data()),
                        .block_count = static_cast<uint32_t>(statuses_.size()),
                        .commands = 0};
  return static_cast<int>(TEMP_FAILURE_RETRY(ioctl(module_, MILLRACE_IOC_WAIT, &request)));
}

}  // namespace millrace::engine
