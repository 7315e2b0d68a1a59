#include "extension/stages/leg_run.h"

#include "extension/client/board.h"

extern "C" {
#include "miscadmin.h"
}

namespace millrace::stages {
namespace {

void start_slice(Link& link, uint32_t tray, uint32_t first, uint32_t count, bool is_again = false) {
  ChunkRequest& request = link.mailbox().trays[tray].request;
  request.is_again = is_again;
  request.first = first;
  request.count = count;
  link.send({Verb::kRunRows, tray, 0});
}

Status await(Link& link, uint32_t tray) {
  for (link.poll();; link.poll()) {
    if (const std::optional<Status> status = link.take_answer(tray)) return *status;
    if (!link.watch_for_reply()) link.wait();
  }
}

Verdict judge_slice(Status status, const ChunkResult& result) {
  if (status == Status::kOverflow) return Verdict::kTooSlow;
  if (status != Status::kOk || result.drain) return result.drain ? Verdict::kTooLarge : verdict_of(status);
  if (result.marked == 0) return Verdict::kDone;
  return result.hurried || result.cramped || result.matches > board().match_budget ? Verdict::kTooSlow
                                                                                   : Verdict::kPoisoned;
}

// Rows that wait for an answer run again once they have it.
Verdict finish_slice(Link& link, uint32_t number, Asker* asker, Counters& counters) {
  const Tray& tray = link.mailbox().trays[number];
  for (const ChunkResult& result = tray.result;;
       start_slice(link, number, tray.request.first, tray.request.count, true)) {
    const Verdict verdict = judge_slice(await(link, number), result);
    counters.kernel_ns += result.kernel_ns;
    if (verdict != Verdict::kPoisoned || result.wanted == 0 || asker == nullptr) return verdict;
    if (!asker->answer(tray)) return asker->verdict();
  }
}

}  // namespace

void put_program(Link& link, const LegProgram& leg) {
  link.control().program = *leg.program;
  std::ranges::copy(leg.constant_bytes, link.control().data);
}

Verdict run_kept(Link& link, const LegProgram& leg, const Kept& kept, Pacing pacing, Asker& asker, Counters& counters) {
  const auto rows = static_cast<uint32_t>(kept.rows);
  if (rows == 0) return Verdict::kDone;
  put_program(link, leg);
  Verdict verdict = verdict_of(link.call(Verb::kBeginRows, 0, kept.number).status);
  counters.contests += leg.program->leader_count > 0;
  asker.begin(*leg.program, kept.rows, false);

  const double within_budget =
      kept.rows * static_cast<double>(board().match_budget) / std::max(4 * pacing.matches, 1.0);
  const auto slice = static_cast<uint32_t>(std::clamp<double>(within_budget, 1, pacing.slice_rows));
  const uint32_t window = board().window;
  for (uint32_t sent = 0, answered = 0, next = 0;; ++answered) {
    for (; verdict == Verdict::kDone && next < rows && sent < answered + window; next += slice)
      start_slice(link, sent++ % window, next, std::min(slice, rows - next));
    if (answered == sent) return verdict;
    verdict = std::max(verdict,
                       finish_slice(link, answered % window, verdict == Verdict::kDone ? &asker : nullptr, counters));
  }
}

Verdict fetch_rows(Link& link, const LegProgram& leg, const Kept& kept, std::pair<uint32_t, uint32_t> range,
                   Receiver receive, void* context) {
  auto [first, end] = range;
  if (first >= end) return Verdict::kDone;
  put_program(link, leg);
  if (const Status status = link.call(Verb::kBeginRows, 0, kept.number).status; status != Status::kOk)
    return verdict_of(status);

  // A slice that fits the processor's cache is the quickest to take apart.
  constexpr uint32_t kSliceWords = 1 << 17;
  const uint32_t row_words = leg.layout.columns.size() + 1;
  const Tray& tray = link.mailbox().trays[0];
  for (uint32_t slice = kSliceWords / row_words; first < end;) {
    const uint32_t count = std::min(slice, end - first);
    start_slice(link, 0, first, count);
    if (const Verdict verdict = judge_slice(await(link, 0), tray.result); verdict != Verdict::kDone) {
      if (count == 1 || verdict == Verdict::kPoisoned) return verdict;
      slice = std::max(count / 4, 1U);
      continue;
    }
    for (uint32_t i = 0; i < count; ++i) {
      CHECK_FOR_INTERRUPTS();
      receive(as<const Word>(tray.rows) + size_t{i} * row_words + 1, tray.rows, context);
    }
    first += count;
  }
  return Verdict::kDone;
}

}  // namespace millrace::stages
