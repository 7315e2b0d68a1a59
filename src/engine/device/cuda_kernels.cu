// How a GPU drives the kernels: a warp to a page or to 128 cached rows, with the registers in shared memory.

#include "engine/device/cuda_kernels.h"
#include "engine/device/cuda_sorts.h"
#include "kernels/interpreter.h"

namespace millrace::engine {
namespace {

using kernels::CheckPages;
using kernels::Evaluation;

constexpr uint32_t kWarp = 32;
constexpr uint32_t kWarpsPerBlock = 4;
constexpr uint32_t kWholeWarp = ~0U;

// A thread's rows are its lane's number plus multiples of 32, so threads share no register and need no barrier.
class GpuRows {
 public:
  static constexpr uint32_t kPerThread = 4;
  static constexpr uint32_t kWidth = kWarp * kPerThread;

  __device__ explicit GpuRows(uint32_t live) : live_(live) {}

  static __device__ uint32_t row(uint32_t k) { return k * kWarp + threadIdx.x; }

  __device__ GpuRows view() const { return GpuRows(live_); }
  __device__ uint32_t size() const { return __popc(live_); }
  __device__ bool empty() const { return live_ == 0; }
  __device__ void restore(uint32_t level) { live_ = saved_ >> level * kPerThread & kAll; }

  __device__ void save(uint32_t level) {
    saved_ = (saved_ & ~(kAll << level * kPerThread)) | uint64_t{live_} << level * kPerThread;
  }

  // The outermost fork has a row.
  __device__ bool is_in_fork() const { return forks_ != 0; }
  __device__ void push() { forks_ = forks_ << kPerThread | live_; }

  __device__ void pop() {
    live_ = forks_ & kAll;
    forks_ >>= kPerThread;
  }

  // A thread that skipped alone would be at another instruction than the rest of its warp until the program's end.
  __device__ bool may_skip() const { return __all_sync(__activemask(), live_ == 0); }

  static __device__ bool anywhere(bool condition) { return __any_sync(kWholeWarp, condition); }

  __device__ uint32_t stripe(uint32_t stripes) const {
    return ((blockIdx.x * blockDim.y + threadIdx.y) * kWarp + threadIdx.x) & (stripes - 1);
  }

  template <class F>
  __device__ __forceinline__ void each(F f) const {
#pragma unroll
    for (uint32_t k = 0; k < kPerThread; ++k) {
      if (live_ >> k & 1) f(row(k));
    }
  }

  // Each thread takes its own next live row, so a sparse batch needs few turns.
  template <class F>
  __device__ __forceinline__ void each_in_turn(F f) const {
#pragma unroll 1
    for (uint32_t rest = live_; rest != 0; rest &= rest - 1) f(row(__ffs(static_cast<int>(rest)) - 1));
  }

  // All loads are under way before the first store waits for one.
  template <class F>
  __device__ __forceinline__ void assign(Word* out, F f) const {
    Word values[kPerThread];
#pragma unroll
    for (uint32_t k = 0; k < kPerThread; ++k) values[k] = live_ >> k & 1 ? f(row(k)) : 0;
#pragma unroll
    for (uint32_t k = 0; k < kPerThread; ++k) out[row(k)] = values[k];
  }

  template <class F>
  __device__ __forceinline__ void keep(F f) {
#pragma unroll
    for (uint32_t k = 0; k < kPerThread; ++k) {
      if ((live_ >> k & 1) && !f(row(k))) live_ &= ~(1U << k);
    }
  }

  template <class F>
  __device__ __forceinline__ void keep_in_turn(F f) {
    each_in_turn([&](uint32_t row) {
      if (!f(row)) live_ &= ~(1U << row / kWarp);
    });
  }

 private:
  static constexpr uint64_t kAll = (1 << kPerThread) - 1;

  uint32_t live_;
  uint64_t saved_ = 0;
  uint64_t forks_ = 0;
};

static_assert(GpuRows::kWidth == kernels::kSpanAlignment && kMaxForkDepth * GpuRows::kPerThread <= 64);

__device__ uint32_t warp_number() { return blockIdx.x * blockDim.y + threadIdx.y; }

__device__ Word* warp_registers(const Evaluation& work) {
  extern __shared__ Word shared[];
  return shared + threadIdx.y * work.register_count * GpuRows::kWidth;
}

__global__ void check_pages(const CheckPages check) {
  if (warp_number() >= check.count) return;
  const kernels::Page page = check.page(warp_number());
  uint32_t lines = kernels::count_lines(page, threadIdx.x, kWarp);
  uint32_t folded = check.checksums ? kernels::checksum_lanes<1>(page, threadIdx.x) : 0;
  for (uint32_t distance = 1; distance < kWarp; distance *= 2) {
    lines += __shfl_xor_sync(kWholeWarp, lines, distance);
    folded ^= __shfl_xor_sync(kWholeWarp, folded, distance);
  }
  if (threadIdx.x == 0) check.judge(warp_number(), lines, folded);
}

__global__ void __launch_bounds__(kWarp* kWarpsPerBlock, 5) evaluate_pages(const __grid_constant__ Evaluation work) {
  if (warp_number() >= work.page_count) return;
  Word* registers = warp_registers(work);
  const kernels::HeapLoader loader = kernels::heap_loader<GpuRows>(work, registers);
  const kernels::PageRef ref = work.pages[warp_number()];
  const kernels::Page page{ref.data, work.block_size};
  const uint32_t start = ref.block * positions_per_block(work.block_size);
  const uint32_t lines = ref.loose_rows > 0 ? ref.loose_rows : page.lines();
  for (uint32_t first = 0; first < lines; first += GpuRows::kWidth) {
    uint32_t live = 0;
    for (uint32_t k = 0; k < GpuRows::kPerThread; ++k) {
      const uint32_t line = first + GpuRows::row(k);
      if (line >= lines || (ref.loose_rows == 0 && !page.line(line).is_normal())) continue;
      const kernels::LooseRow row =
          ref.loose_rows > 0 ? ref.loose(line) : kernels::LooseRow{page.tuple(page.line(line)), line};
      loader.set(GpuRows::row(k), row.tuple, start + row.place);
      live |= 1U << k;
    }
    GpuRows rows(live);
    kernels::evaluate(work, registers, loader, rows);
    __syncwarp();
  }
}

// It is short of registers, so plain programs have a version of their own.
template <bool kPlain>
__global__ void __launch_bounds__(kWarp* kWarpsPerBlock, 8) evaluate_spans(const __grid_constant__ Evaluation work) {
  const uint32_t place = warp_number() * GpuRows::kWidth;
  if (place >= work.span_rows) return;
  uint32_t index = 0;
  for (uint32_t end = work.span_count; end - index > 1;) {
    const uint32_t middle = (index + end) / 2;
    (place < work.spans[middle].rows_before ? end : index) = middle;
  }
  const kernels::CachedSpan& span = work.spans[index];
  const uint32_t first = span.begin + place - span.rows_before;
  uint32_t live = 0;
  for (uint32_t k = 0; k < GpuRows::kPerThread; ++k) live |= (first + GpuRows::row(k) < span.end) << k;
  for (uint32_t k = 0; span.dead != nullptr && k < GpuRows::kPerThread; ++k) {
    if ((live >> k & 1) != 0 && span.is_dead(first + GpuRows::row(k))) live &= ~(1U << k);
  }
  GpuRows rows(live);
  kernels::evaluate<kPlain>(work, warp_registers(work),
                            kernels::CacheLoader{&span, first, positions_per_block(work.block_size)}, rows);
}

template <class Pass>
__global__ void for_each_item(const __grid_constant__ Pass pass) {
  const uint32_t index = blockIdx.x * blockDim.x + threadIdx.x;
  if (index < pass.count) pass(index, index + 1);
}

template <class Pass>
__global__ void for_each_item_of_several(const __grid_constant__ kernels::Several<Pass> several) {
  const uint32_t index = blockIdx.x * blockDim.x + threadIdx.x;
  for (uint32_t i = 0; i < several.count; ++i) {
    if (index < several.passes[i].count) several.passes[i](index, index + 1);
    // Threads that drift into different passes would run one at a time.
    __syncwarp();
  }
}

uint32_t blocks_for(uint32_t items, uint32_t per_block) { return (items + per_block - 1) / per_block; }

struct Launcher {
  cudaStream_t stream;
  size_t shared_limit;

  template <class Pass>
  void operator()(const Pass& pass) const {
    if (pass.count > 0) for_each_item<<<blocks_for(pass.count, 128), 128, 0, stream>>>(pass);
  }

  template <class Pass>
  void operator()(const kernels::Several<Pass>& several) const {
    if (several.longest() > 0)
      for_each_item_of_several<<<blocks_for(several.longest(), 128), 128, 0, stream>>>(several);
  }

  void operator()(const kernels::SortRows& /*sort*/) const {}
  void operator()(const kernels::RunTotals& /*scan*/) const {}

  void operator()(const CheckPages& check) const {
    check_pages<<<blocks_for(check.count, kWarpsPerBlock), dim3(kWarp, kWarpsPerBlock), 0, stream>>>(check);
  }

  void operator()(const Evaluation& work) const {
    const size_t per_warp = size_t{work.register_count} * GpuRows::kWidth * sizeof(Word);
    const auto warps = static_cast<uint32_t>(std::min<size_t>(kWarpsPerBlock, shared_limit / per_warp));
    const dim3 block(kWarp, warps);
    if (work.page_count > 0)
      evaluate_pages<<<blocks_for(work.page_count, warps), block, warps * per_warp, stream>>>(work);
    if (work.span_rows > 0) {
      const auto kernel = work.is_plain ? evaluate_spans<true> : evaluate_spans<false>;
      kernel<<<blocks_for(work.span_rows / GpuRows::kWidth, warps), block, warps * per_warp, stream>>>(work);
    }
  }
};

}  // namespace

cudaError_t prepare_kernels(size_t shared_bytes) {
  for (const auto kernel : {evaluate_pages, evaluate_spans<true>, evaluate_spans<false>}) {
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(shared_bytes));
  }
  return cudaGetLastError();
}

cudaError_t launch_kernel(const Kernel& kernel, cudaStream_t stream, size_t shared_bytes) {
  if (const auto* sort = std::get_if<kernels::SortRows>(&kernel)) return launch_sort(*sort, stream);
  if (const auto* scan = std::get_if<kernels::RunTotals>(&kernel)) return launch_scan(*scan, stream);
  std::visit(Launcher{stream, shared_bytes}, kernel);
  return cudaGetLastError();
}

}  // namespace millrace::engine
