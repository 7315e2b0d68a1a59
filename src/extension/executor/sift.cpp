#include "extension/executor/sift.h"

#include "extension/pg/settings.h"

extern "C" {
#include "miscadmin.h"
}

namespace millrace {
namespace {

// PostgreSQL finishes so many in the time that a sieve takes to start.
constexpr uint64_t kFewGroups = 1000;

bool begin(Link& link, const std::optional<CompiledSieve>& compiled) {
  if (!compiled) return false;
  link.control().sieve = compiled->request;
  link.control().program = *compiled->program;
  std::ranges::copy(compiled->constant_bytes, link.control().data);
  return link.call(Verb::kBeginSieve).status == Status::kOk;
}

}  // namespace

std::optional<uint64_t> sift(Link& link, PlanState& node, const SieveRecipe& recipe, const PartialGroups& groups) {
  if (link.call(Verb::kCountGroups).value <= (settings::force ? 0 : kFewGroups)) return std::nullopt;
  LateValues late_values(&node);
  while (with_scratch_memory([&] { return begin(link, compile(recipe, groups, late_values)); })) {
    Reply reply{};
    do {
      CHECK_FOR_INTERRUPTS();
      reply = link.call(Verb::kSift);
    } while (reply.status == Status::kSifting);
    if (reply.status == Status::kOk) return reply.value;
    if (!late_values.fill(reply.value)) break;
  }
  return std::nullopt;
}

}  // namespace millrace
