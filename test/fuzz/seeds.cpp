// Writes sound inputs for each fuzz target into the directory of that name: one for every operator, kind of join,
// order and accumulator, so that mutations start from programs that the engine accepts.

#include "seeds.h"

namespace millrace::test {
namespace {

constexpr Order kOrders[] = {Order::kWord,   Order::kFloat, Order::kBytes,
                             Order::kPadded, Order::kWide,  Order::kInterval};

// A table with a column of each shape, and a program over it.
class Query {
 public:
  Query() {
    input_.job.memory = input_.fed_job.memory = 1 << 16;
    input_.job.expected_groups = 2;
    for (const Row& row : {Row{7, "a_%é ", numeric("-12.50"), interval(1, 2, 3)},
                           Row{float_word(2.5), "", numeric("0.001"), kNull}, Row{kNull, "a"}}) {
      input_.tuples.push_back(form_tuple(heap_.attributes, row));
    }
  }

  Term column(Order order) {
    if (order == Order::kWide) return plan.load(2, Form::kWide);
    if (order == Order::kInterval) return plan.load(3, Form::kCell);
    return shape_of(order) == Shape::kWord ? plan.load(0, Form::kInteger, 0, 1) : plan.load(1, Form::kPayload);
  }

  Term operand(Op op, Shape shape, bool constant) {
    const bool wide = op < Op::date_add_days;
    switch (shape) {
      case Shape::kTable: return plan.list({-1'000'000'000'000, 3'600'000'000, 9, 0, Word{1} << 60, 0});
      case Shape::kTexts: return plan.list({"a", "bc", kNull}, shape);
      case Shape::kWord: return constant ? plan.constant(3) : column(Order::kWord);
      case Shape::kCell:
        if (!constant) return column(wide ? Order::kWide : Order::kInterval);
        return plan.constant(wide ? test::wide("0.3") : interval(-5, 1, 13), shape);
      default: return constant ? plan.constant("%\\__") : column(Order::kBytes);
    }
  }

  void join(JoinKind kind, Order order) {
    const JoinTableShape shape = join_shape({order}, {Shape::kWord});
    const Value keys[] = {7, float_word(2.5), "a", "a ", wide("-12.5"), interval(1, 32, 2)};
    const Value& key = keys[static_cast<int>(order)];
    std::string bytes(96, '\0');
    write_rows({{key, 0}, {key, 1}, {kNull, 2}}, {reinterpret_cast<uint8_t*>(bytes.data()), bytes.size()});
    input_.inner.push_back({3, bytes});
    input_.job.joins[input_.job.join_count++] = shape;
    plan.probe(kind, shape, {column(order)});
    plan.match(order == Order::kFloat ? Term{} : plan.fetch(1));
  }

  void fork(Order order) {
    const Term outer = plan.fork();
    plan.settle(outer, column(Order::kWord), kIfNull, column(order));
    const Term inner = plan.fork();
    plan.settle(inner, column(Order::kWord), kIfTrue, column(order));
    plan.emit({plan.rejoin(outer, plan.rejoin(inner, column(order)))});
  }

  void feed(Order order) {
    input_.fed_job.joins[input_.fed_job.join_count++] = join_shape({order});
    plan.emit({column(order)}, Sink::kJoinTable);
  }

  void keep(Order order) {
    plan.emit({column(order), plan.load(2, Form::kDecimal, 2)}, Sink::kKeptRows);
    input_.arrange = every_window(0, order);
  }

  // Over groups with one key of that order, and the accumulators of save_joins_and_sinks().
  void sieve(Order order) {
    using enum GroupValue::Kind;
    const Heap columns{{kInt8, kText, kInterval}};
    Plan sifting(columns);
    const auto load = [&](GroupValue value, Shape shape) {
      input_.sieve.values[sifting.program().column_count] = value;
      if (shape == Shape::kWord) return sifting.load(0, Form::kInteger);
      return shape == Shape::kBytes ? sifting.load(1, Form::kPayload) : sifting.load(2, Form::kCell);
    };
    sifting.filter(load({.kind = kCount, .nulls = 1}, Shape::kWord), Op::greater, 0);
    load({.kind = kSum, .word = 2}, Shape::kWord);
    load({.kind = kWideSum, .word = 2, .high_limb = 2}, Shape::kCell);
    load({.kind = kWidenedSum, .word = 2}, Shape::kCell);
    load({.kind = kFloat4Sum, .word = 4}, Shape::kWord);
    load({.kind = kExtreme, .extreme = {Accumulate::kMinimum, order}, .word = 9}, shape_of(order));
    sifting.contend(load({kKey}, shape_of(order)), order, kDescending, 1);
    sifting.filter(sifting.constant(kUnfit), Op::not_equal, 0);
    sifting.emit({});
    input_.sieve_program = sifting.program();
    input_.sieve.equality = {1, {0}, {order}};
    input_.job.holds_groups = 1;
  }

  const QueryInput& finish() {
    input_.program = plan.program();
    input_.program.constant_bytes = plan.bytes.size();
    input_.constants = plan.bytes;
    return input_;
  }

 private:
  const Heap heap_{{kInt8, kText, kText, kInterval}};
  QueryInput input_;

 public:
  Plan plan{heap_};
};

// A whole scan by every route, as a backend would conduct it.
void save_conversation(const QueryInput& query, TransportKind transport) {
  ConversationInput input;
  input.query = query;
  input.scan.block_count = input.scan.segment_blocks = input.scan.map_page_blocks = query.heap().blocks();
  input.scan.transport = transport;
  input.scan.use_cache = input.scan.ordered = true;
  std::vector<Message>& said = input.messages;
  said = {{Verb::kHello, Message::kKnownValue | Message::kFile},
          {Verb::kInspect, Message::kFile | Message::kSecondFile},
          {Verb::kOpenJob}};
  for (uint32_t i = 0; i < query.job.join_count; ++i) {
    said.insert(said.end(), {{Verb::kAppendRows, 0, i, query.inner[i].count}, {Verb::kSeal, 0, i}});
  }
  const Message chunk{.verb = Verb::kRun, .count = input.scan.block_count, .lsn = 1};
  Message read = chunk;
  read.verb = Verb::kRead;
  read.flags = Message::kFile | Message::kSecondFile;
  read.direct = 0b110;
  Message fill = chunk;
  fill.flags = Message::kTakeBuffer;
  fill.host_buffer = 0;
  fill.may_fill = 1;
  fill.direct = read.direct;
  fill.host = 0b001;
  fill.whole = 0b111;
  Message cached = chunk;
  cached.cached = fill.whole;
  fill.tracking = cached.tracking = 1;
  const Message begin{Verb::kBeginScan, Message::kKnownValue};
  const Message patch{.verb = Verb::kPatch, .value = 1, .first = 1, .count = 1};
  said.insert(said.end(), {begin, read, fill, {Verb::kListRanges}, patch, begin, {Verb::kReload}, cached});
  said.insert(said.end(), {{Verb::kListCache}, {Verb::kLeave}, {Verb::kCountGroupTables}});
  if (query.job.holds_groups != 0) said.insert(said.end(), {{Verb::kCountGroups}, {Verb::kBeginSieve}, {Verb::kSift}});
  said.insert(said.end(), {{Verb::kDrain}, {Verb::kEvict}});
  save("messages", input);
  said[2] = {Verb::kAttach, Message::kKnownValue};
  save("messages", input);
}

void save_operators() {
  for (size_t code = 0; code < std::size(kSignatures); ++code) {
    const auto op = static_cast<Op>(code);
    Query query;
    std::vector<Term> operands;
    for (const Shape shape : signature_of(op).operands) {
      if (shape != Shape::kNone) operands.push_back(query.operand(op, shape, !operands.empty()));
    }
    query.plan.emit({query.plan.apply(op, operands, op < Op::wide_round ? 64 : 5)});
    save("program", query.finish());
  }
}

void save_joins_and_sinks(Order order) {
  for (const JoinKind kind :
       {JoinKind::kInner, JoinKind::kLeft, JoinKind::kSemi, JoinKind::kAnti, JoinKind::kMark, JoinKind::kSingle}) {
    Query joined;
    joined.join(kind, order);
    if (kind == JoinKind::kLeft) joined.join(JoinKind::kInner, Order::kWord);
    joined.plan.emit({joined.plan.fetch(0)});
    save("program", joined.finish());
    if (kind == JoinKind::kInner) save_conversation(joined.finish(), TransportKind::kAuto);
  }

  Query forked;
  forked.fork(order);
  save("program", forked.finish());

  Query ranked;
  ranked.plan.contend(ranked.column(order), order, kNullsFirst, 2);
  ranked.plan.emit({ranked.column(Order::kBytes)});
  save("program", ranked.finish());

  Query fed;
  fed.plan.filter(fed.plan.load(2, Form::kDecimal, 2), Op::less, 5);
  fed.feed(order);
  save("program", fed.finish());
  if (order == Order::kBytes) save_conversation(fed.finish(), TransportKind::kDirect);

  for (const bool has_join : {false, true}) {
    Query kept;
    if (has_join) kept.join(JoinKind::kLeft, order);
    kept.keep(order);
    save("program", kept.finish());
    if (!has_join) save_stages(order, kept.finish());
  }

  for (const bool has_key : {false, true}) {
    Query grouped;
    if (order == Order::kFloat) grouped.join(JoinKind::kLeft, order);
    const Term value = grouped.column(order);
    const Term word = grouped.column(Order::kWord);
    grouped.plan.aggregate(std::vector<Term>(has_key ? 1 : 0, value), {{Accumulate::kNulls, value},
                                                                       {Accumulate::kSum, word},
                                                                       {Accumulate::kFloatSum, word},
                                                                       {Accumulate::kMoments, word},
                                                                       {Accumulate::kMinimum, value, order},
                                                                       {Accumulate::kMaximum, value, order}});
    save("program", grouped.finish());
    if (order == Order::kBytes) save_conversation(grouped.finish(), TransportKind::kBuffered);
    if (!has_key) continue;
    grouped.sieve(order);
    save("program", grouped.finish());
    if (order == Order::kPadded) save_conversation(grouped.finish(), TransportKind::kBuffered);
  }
}

void save_pages() {
  const std::string sixteen(16, 'u');
  const Row whole{1, 2, 3, 4, sixteen, sixteen, numeric("-1234567.89"), std::string(130, 'x'), "sixsix"};
  const Row toasted{kNull, 2, kNull, 4, kNull, sixteen, varlena(from_hex("0112") + sixteen), numeric("0.00"), kNull};
  for (const uint8_t doublings : {0, 3, 5}) {
    PageInput input{doublings, from_hex("00010203040506070809"), {}, {}};
    Heap heap(input.heap().attributes, {whole, toasted, {1, 2}}, input.heap().block_size);
    input.head.assign(heap.page(0), heap.page(0) + heap.header(0).lower);
    input.tail.assign(heap.page(0) + heap.header(0).upper, heap.page(0) + heap.block_size);
    save("page", input);
  }
}

}  // namespace
}  // namespace millrace::test

int main() {
  using namespace millrace::test;
  save_pages();
  save_operators();
  for (const millrace::Order order : kOrders) save_joins_and_sinks(order);
}
