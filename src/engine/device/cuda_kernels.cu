// How a GPU drives the kernels: a warp to a page, or to a *tile* of cached rows.

#include "engine/device/cuda_kernels.h"
#include "engine/device/cuda_screen.h"
#include "engine/device/cuda_sorts.h"

namespace millrace::engine {
namespace {

using kernels::CheckPages;
using kernels::Evaluation;

constexpr uint32_t kWarpsPerBlock = 4;

__device__ uint32_t warp_number() { return blockIdx.x * blockDim.y + threadIdx.y; }

// The registers of each warp, and then the screen of each.
extern __shared__ Word shared_words[];

__device__ Word* warp_registers(const Evaluation& work, uint32_t warp = threadIdx.y) {
  return shared_words + warp * work.register_count * GpuRows::kWidth;
}

__global__ void check_pages(const CheckPages check) {
  if (warp_number() >= check.count) return;
  const kernels::Page page = check.page(warp_number());
  const uint32_t lines = Warp::reduce(kernels::count_lines(page, Warp::lane(), Warp::kSize));
  const uint32_t folded =
      Warp::reduce(check.checksums ? kernels::checksum_lanes<1>(page, Warp::lane()) : 0, cuda::std::bit_xor<>());
  if (threadIdx.x == 0) check.judge(warp_number(), lines, folded);
}

__global__ void __launch_bounds__(Warp::kSize* kWarpsPerBlock, 5)
    evaluate_pages(const __grid_constant__ Evaluation work) {
  if (warp_number() >= work.page_count) return;
  Word* registers = warp_registers(work);
  const kernels::HeapLoader loader = kernels::heap_loader<GpuRows>(work, registers);
  const kernels::PageRef ref = work.pages[warp_number()];
  const kernels::Page page{ref.data, work.block_size};
  const uint32_t start = ref.block * positions_per_block(work.block_size);
  const uint32_t lines = ref.loose_rows > 0 ? ref.loose_rows : page.lines();
  for (uint32_t first = 0; first < lines; first += GpuRows::kWidth) {
    uint32_t live = 0;
    for (uint32_t k = 0; k < GpuRowsView::kPerThread; ++k) {
      const uint32_t line = first + GpuRowsView::row(k);
      if (line >= lines || (ref.loose_rows == 0 && !page.line(line).is_normal())) continue;
      const kernels::LooseRow row =
          ref.loose_rows > 0 ? ref.loose(line) : kernels::LooseRow{page.tuple(page.line(line)), line};
      loader.set(GpuRowsView::row(k), row.tuple, start + row.place);
      live |= 1U << k;
    }
    GpuRows rows({live});
    kernels::evaluate(work, registers, loader, rows);
  }
}

// Rows are taken from the end of the queue, so that those which stay need not move.
template <bool kPlain>
__device__ __forceinline__ void evaluate_stretch(const Evaluation& work, const kernels::CachedSpan& span,
                                                 uint32_t first, uint32_t count) {
  Word* registers = warp_registers(work);
  WarpScreen& screen = reinterpret_cast<WarpScreen*>(warp_registers(work, blockDim.y))[threadIdx.y];
  const uint64_t settled = screen.prepare(work, span, registers);
  if (screen.is_hopeless()) return;
  for (uint32_t done = 0, queued = 0; done < count || queued > 0;) {
    for (; done < count && queued < GpuRows::kWidth; done += WarpScreen::kStep)
      queued = screen.step(span, first, done, count, queued);
    if (queued == 0) return;
    const uint32_t taken = min(queued, GpuRows::kWidth);
    queued -= taken;
    GpuRows rows(GpuRowsView::first(taken));
    const kernels::CacheLoader<WarpScreen::Queue> loader{&span, first, positions_per_block(work.block_size), settled,
                                                         screen.queue_from(queued)};
    kernels::evaluate<kPlain>(work, registers, loader, rows);
  }
}

template <bool kPlain>
__device__ __forceinline__ void evaluate_tile(const Evaluation& work, uint32_t tile_rows) {
  const uint32_t begin = warp_number() * tile_rows;
  const uint32_t end = begin + tile_rows;
  if (begin >= work.span_rows) return;
  uint32_t index = 0;
  for (uint32_t after = work.span_count; after - index > 1;) {
    const uint32_t middle = (index + after) / 2;
    (begin < work.spans[middle].rows_before ? after : index) = middle;
  }
  for (; index < work.span_count && work.spans[index].rows_before < end; ++index) {
    const kernels::CachedSpan& span = work.spans[index];
    const uint32_t first = span.begin + max(begin, span.rows_before) - span.rows_before;
    const uint32_t last = min(span.begin + (end - span.rows_before), span.end);
    if (first < last) evaluate_stretch<kPlain>(work, span, first, last - first);
  }
}

// By the last warp to end.
__device__ void deliver(const Epilogue& epilogue) {
  const uint32_t last = gridDim.x * blockDim.y - 1;
  __threadfence();
  __syncwarp();
  if (Warp::from(0, Warp::lane() == 0 ? atomicInc(epilogue.arrivals, last) : 0) != last) return;
  __threadfence();
  for (uint32_t i = Warp::lane(); i < epilogue.words; i += Warp::kSize) epilogue.to[i] = __ldcv(epilogue.from + i);
  __threadfence_system();
  __syncwarp();
  if (Warp::lane() == 0) *static_cast<volatile uint64_t*>(epilogue.done) = epilogue.ticket;
}

// It is short of registers, so plain programs have a version of their own.
template <bool kPlain>
__global__ void __launch_bounds__(Warp::kSize* kWarpsPerBlock, 6)
    evaluate_spans(const __grid_constant__ Evaluation work, uint32_t tile_rows,
                   const __grid_constant__ Epilogue epilogue) {
  evaluate_tile<kPlain>(work, tile_rows);
  if (epilogue.done != nullptr) deliver(epilogue);
}

__global__ void survey_keys(const __grid_constant__ kernels::SurveyKeys survey) {
  kernels::Extremes seen =
      survey.among(warp_number() * Warp::kSize + Warp::lane(), survey.count, gridDim.x * blockDim.y * Warp::kSize);
  seen = {Warp::reduce(seen.above_least, cuda::maximum<>()), Warp::reduce(seen.below_greatest, cuda::maximum<>())};
  if (Warp::lane() == 0) survey.tally->first_key.merge(seen);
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

// A long tile fills its batches with what passes the screen, and many tiles fill the GPU.
uint32_t tile_rows_for(const Evaluation& work) {
  constexpr uint32_t kLongestTile = 4096;
  static_assert(kLongestTile <= WarpScreen::kMostRows);
  const uint32_t tiles = work.is_screened ? 1024 : 4096;
  return std::clamp(std::bit_ceil(work.span_rows / tiles), GpuRows::kWidth, kLongestTile);
}

struct Launcher {
  cudaStream_t stream;
  size_t shared_limit;
  Epilogue epilogue = {};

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
    check_pages<<<blocks_for(check.count, kWarpsPerBlock), dim3(Warp::kSize, kWarpsPerBlock), 0, stream>>>(check);
  }

  void operator()(const kernels::SurveyKeys& survey) const {
    constexpr uint32_t kRowsPerBlock = 8 * kWarpsPerBlock * Warp::kSize;
    const uint32_t blocks = std::clamp(blocks_for(survey.count, kRowsPerBlock), 1U, 1024U);
    survey_keys<<<blocks, dim3(Warp::kSize, kWarpsPerBlock), 0, stream>>>(survey);
  }

  void operator()(const Evaluation& work) const {
    const size_t per_warp = size_t{work.register_count} * GpuRows::kWidth * sizeof(Word) + sizeof(WarpScreen);
    const auto warps = static_cast<uint32_t>(std::min<size_t>(kWarpsPerBlock, shared_limit / per_warp));
    const dim3 block(Warp::kSize, warps);
    if (work.page_count > 0)
      evaluate_pages<<<blocks_for(work.page_count, warps), block, warps * per_warp, stream>>>(work);
    if (work.span_rows > 0) {
      const auto kernel = work.is_plain ? evaluate_spans<true> : evaluate_spans<false>;
      const uint32_t tile_rows = tile_rows_for(work);
      kernel<<<blocks_for(work.span_rows, tile_rows * warps), block, warps * per_warp, stream>>>(work, tile_rows,
                                                                                                 epilogue);
    }
  }
};

}  // namespace

cudaError_t prepare_kernels(size_t shared_bytes) {
  const auto allow = [&](auto kernel) {
    cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, static_cast<int>(shared_bytes));
  };
  allow(evaluate_pages);
  allow(evaluate_spans<true>);
  allow(evaluate_spans<false>);
  return cudaGetLastError();
}

cudaError_t launch_with_epilogue(const Evaluation& work, const Epilogue& epilogue, cudaStream_t stream,
                                 size_t shared_bytes) {
  Launcher{stream, shared_bytes, epilogue}(work);
  return cudaGetLastError();
}

cudaError_t launch_kernel(const Kernel& kernel, cudaStream_t stream, size_t shared_bytes) {
  if (const auto* sort = std::get_if<kernels::SortRows>(&kernel)) return launch_sort(*sort, stream);
  if (const auto* scan = std::get_if<kernels::RunTotals>(&kernel)) return launch_scan(*scan, stream);
  std::visit(Launcher{stream, shared_bytes}, kernel);
  return cudaGetLastError();
}

}  // namespace millrace::engine
