#include "inputs.h"

#include <cstdio>
#include <cstdlib>

namespace millrace::test {
namespace {

void describe_job(Tape& tape, JobRequest& job) {
  tape.fields(job.memory, job.expected_groups);
  tape.narrow<uint8_t>(job.holds_groups);
  tape.narrow<uint8_t>(job.join_count);
  for (JoinTableShape& join : std::span(job.joins, std::min(job.join_count, kMaxJoins))) {
    tape.array(join.key_count, join.keys);
    tape.array(join.row.count, join.row.columns);
  }
}

void describe_program(Tape& tape, Program& program) {
  tape.fields(program.sink, program.constant_bytes);
  tape.narrow<uint8_t>(program.register_count);
  tape.narrow<uint8_t>(program.cell_count);
  tape.narrow<uint16_t>(program.leader_count);
  tape.narrow<uint16_t>(program.instruction_count);
  for (Instruction& each : std::span(program.instructions, std::min(program.instruction_count, kMaxInstructions))) {
    tape.fields(each.op, each.result, each.immediate, each.cell, each.operands, each.index);
  }
  tape.array(program.constant_count, program.constants);
  tape.beside(program.constant_count, program.constant_shapes);
  tape.array(program.attribute_count, program.attributes);
  tape.array(program.column_count, program.columns);
  tape.array(program.join_count, program.joins);
  tape.array(program.output.count, program.output.columns);
  tape.array(program.group.key_count, program.group.keys);
  tape.beside(program.group.key_count, program.group_keys);
  tape.array(program.group.accumulator_count, program.group.accumulators);
  tape.beside(program.group.accumulator_count, program.arguments);
}

void describe_equality(Tape& tape, GroupEquality& equality) {
  tape.array(equality.count, equality.keys);
  tape.beside(equality.count, equality.orders);
}

void describe_arrange(Tape& tape, ArrangeRequest& arrange) {
  tape.fields(arrange.memory);
  tape.narrow<uint8_t>(arrange.rows);
  for (SortKeys* keys : {&arrange.order, &arrange.partition, &arrange.peers}) tape.array(keys->count, keys->keys);
  tape.array(arrange.count, arrange.columns);
}

}  // namespace

void PageInput::describe(Tape& tape) {
  tape.fields(doublings);
  tape.text(layouts);
  tape.text<uint16_t>(head);
  tape.text<uint16_t>(tail);
}

Heap PageInput::heap() const {
  constexpr int kBlockSizes = 6;
  Heap made({}, {}, 1024 << doublings % kBlockSizes);
  for (const uint8_t layout : layouts) made.attributes.push_back(kLayouts[layout % std::size(kLayouts)]);
  made.add_page();
  const size_t tail_size = std::min(tail.size(), made.bytes.size());
  std::copy_n(tail.begin(), tail_size, made.page(0) + made.block_size - tail_size);
  std::copy_n(head.begin(), std::min(head.size(), made.bytes.size()), made.page(0));
  return made;
}

void QueryInput::describe(Tape& tape) {
  // Chained joins multiply their duplicates, and a run that is merely long would look like a hang.
  constexpr uint8_t kMostInnerRows = 8;
  constexpr size_t kMostJoinsWithRows = 3;
  describe_program(tape, program);
  tape.text<uint16_t>(constants);
  describe_job(tape, job);
  describe_job(tape, fed_job);
  tape.list(inner, kMostJoinsWithRows, [&](InnerRows& rows) {
    tape.fields(rows.count);
    rows.count = std::min(rows.count, kMostInnerRows);
    tape.text(rows.bytes);
  });
  tape.list(damage, 8, [&](Damage& each) { tape.fields(each.offset, each.byte); });
  tape.list(tuples, 32, [&](std::string& tuple) { tape.text(tuple); });
  if (program.sink == Sink::kKeptRows) describe_arrange(tape, arrange);
  if (job.holds_groups == 0) return;
  describe_program(tape, sieve_program);
  describe_equality(tape, sieve.equality);
  tape.beside(sieve_program.column_count, sieve.values);
}

Heap QueryInput::heap() const {
  Heap made({}, {}, kPageBytes);
  made.add_page();
  // Twice, for duplicates that cost no input.
  for (int copy = 0; copy < 2; ++copy) {
    for (const std::string& tuple : tuples) made.add_tuple(tuple);
    made.add_page();
  }
  for (const Damage each : damage) made.bytes[each.offset % made.bytes.size()] = each.byte;
  return made;
}

void StageInput::describe(Tape& tape) {
  constexpr size_t kMost = 4;
  tape.list(legs, kMost, [&](LegRequest& leg) {
    tape.fields(leg.memory, leg.expected_groups);
    tape.narrow<uint8_t>(leg.continues);
    tape.array(leg.join_count, leg.indexes);
    tape.array(leg.row.count, leg.row.columns);
  });
  tape.list(indexes, kMost, [&](IndexRequest& index) {
    tape.narrow<uint8_t>(index.rows);
    tape.narrow<uint8_t>(index.finds_rows);
    tape.array(index.key_count, index.columns);
    tape.beside(index.key_count, index.orders);
  });
  tape.list(collects, kMost, [&](CollectRequest& collect) {
    describe_equality(tape, collect.equality);
    tape.array(collect.count, collect.values);
  });
  tape.list(arranges, kMost, [&](ArrangeRequest& arrange) { describe_arrange(tape, arrange); });
  tape.list(rows, kMost, [&](SentRows& sent) {
    tape.array(sent.shape.count, sent.shape.columns);
    tape.text(sent.words);
    tape.text(sent.bytes);
  });
  tape.list(programs, kMost, [&](LegProgram& leg) {
    describe_program(tape, leg.program);
    tape.text(leg.constants);
  });
}

void ConversationInput::describe(Tape& tape) {
  tape.list(messages, 32, [&](Message& m) {
    tape.fields(m.verb, m.flags, m.index, m.value, m.first, m.count, m.lsn, m.tracking, m.may_fill, m.wants_trial,
                m.host_buffer, m.direct, m.host, m.cached, m.whole, m.choice);
  });
  // Not the path, which the engine would look at, nor TestOrders, which a release ignores.
  tape.fields(scan.block_count, scan.segment_blocks, scan.map_page_blocks, scan.transport, scan.checksums,
              scan.bypass_page_cache, scan.use_cache, scan.eager_fill, scan.modest_fill, scan.renews, scan.ordered,
              scan.join_table);
  stage.describe(tape);
  query.describe(tape);
}

void insist(bool condition, const char* what) {
  if (condition) return;
  std::fprintf(stderr, "broken promise: %s\n", what);
  std::abort();
}

}  // namespace millrace::test
