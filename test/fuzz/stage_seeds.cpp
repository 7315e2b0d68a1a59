// Seeds that are whole queries. Each is said to an engine as it is written, since a conversation that fails early would
// leave its later verbs to chance.

#include "conversation.h"
#include "seeds.h"
#include "support/backend.h"

namespace millrace::test {
namespace {

constexpr uint64_t kMemory = 1 << 20;
constexpr uint32_t kSentRows = 5;
// The numbers of kept rows.
enum Number : uint8_t { kSent, kMade, kSorted };

// Two keys that are equal, and stored differently if the order allows it, and a third.
Row keys_of(Order order) {
  switch (order) {
    case Order::kWord: return {7, 7, 9};
    case Order::kFloat: return {float_word(0.0), float_word(-0.0), float_word(2.5)};
    case Order::kBytes: return {"a", "a", ""};
    case Order::kPadded: return {"a", "a ", "b"};
    case Order::kWide: return {wide("-12.5"), wide("-12.50"), wide("3")};
    default: return {interval(0, 30, 0), interval(0, 0, 1), interval(1, 2, 3)};
  }
}

template <class T>
uint8_t add(std::vector<T>& items, const T& item) {
  items.push_back(item);
  return items.size() - 1;
}

// A conversation that starts by sending rows of a key and a Word.
class Script {
 public:
  explicit Script(Order order) : shape(row_shape({shape_of(order), Shape::kWord})), order_(order) {
    constexpr size_t kBytes = kSentRows * sizeof(Cell);
    const Row keys = keys_of(order);
    std::string data(kControlBytes, '\0');
    write_rows({{keys[0], 1}, {keys[1], 2}, {keys[2], kNull}, {kNull, 3}, {keys[0], 0}},
               {reinterpret_cast<uint8_t*>(data.data()), data.size()});
    stage_.rows = {{shape, data.substr(0, sizeof(Word) * shape.count * kSentRows), data.substr(data.size() - kBytes)}};
    said_ = {{Verb::kHello, Message::kKnownValue | Message::kFile}, {Verb::kKeepRows, 0, kSent, kSentRows}};
  }

  // Of the sent rows, by their key and perhaps their Word too.
  JoinTableShape index(uint32_t key_count, bool finds_rows) {
    say(Verb::kIndexRows, 0, 0, add(stage_.indexes, {kSent, finds_rows, key_count, {0, 1}, {order_, Order::kWord}}));
    return {key_count, {order_, Order::kWord}, shape};
  }

  void open_leg(const Program& program, bool continues) {
    say(Verb::kOpenLeg, 0, 0, add(stage_.legs, {kMemory, 2, continues, program.join_count, {0}, program.output}));
  }

  void run_leg(const Plan& plan, bool continues = false) {
    open_leg(plan.program(), continues);
    run_slices(plan, kSent, kSentRows);
  }

  void run_table(const QueryInput& table) {
    const uint32_t blocks = table.heap().blocks();
    input_.query = table;
    input_.scan.block_count = input_.scan.segment_blocks = input_.scan.map_page_blocks = blocks;
    open_leg(table.program, false);
    say(Verb::kBeginScan);
    said_.push_back(
        {.verb = Verb::kRun, .flags = Message::kTakeBuffer, .count = blocks, .host_buffer = 0, .host = 0b111});
  }

  void end() { say(Verb::kEndStage, kMade); }
  void collect(const CollectRequest& request) { say(Verb::kEndStage, kMade, 1, add(stage_.collects, request)); }
  void arrange(const ArrangeRequest& request) { say(Verb::kArrange, kSorted, 0, add(stage_.arranges, request)); }

  // Reads two rows, after all that they came from is dropped.
  void finish(Number rows, const RowShape& columns) {
    for (uint8_t earlier = kSent; earlier < rows; ++earlier) say(Verb::kDrop, earlier);
    const Plan plan = select_all(columns);
    say(Verb::kOpenLeg, 0, 0, add(stage_.legs, {}));
    run_slices(plan, rows, 2);
    say(Verb::kDrop, rows);
    rehearse(*save("messages", input_));
  }

  const RowShape shape;

 private:
  void say(Verb verb, uint32_t index = 0, uint64_t value = 0, uint8_t choice = 0) {
    said_.push_back({.verb = verb, .index = index, .value = value, .choice = choice});
  }

  void run_slices(const Plan& plan, Number rows, uint32_t count) {
    StageInput::LegProgram leg{plan.program(), plan.bytes};
    leg.program.constant_bytes = plan.bytes.size();
    say(Verb::kBeginRows, 0, rows, add(stage_.programs, leg));
    said_.push_back({.verb = Verb::kRunRows, .first = 0, .count = 1});
    said_.push_back({.verb = Verb::kRunRows, .index = 1, .first = 1, .count = count - 1});
  }

  void rehearse(const ConversationInput& seed) const {
    static const LocalEngine local(DeviceKind::kCpu, QueryInput::kPageBytes);
    insist(seed.messages.size() == said_.size(), "a seed keeps all of its messages");
    Backend neighbour(local);
    Conversation conversation(local, seed);
    for (const Message& message : seed.messages) {
      const std::optional<Reply> reply = conversation.say(message, neighbour);
      insist(reply.has_value(), "the engine hears a seed out");
      value_of(*reply);
    }
  }

  const Order order_;
  ConversationInput input_;
  StageInput& stage_ = input_.stage;
  std::vector<Message>& said_ = input_.messages;
};

void save_join(Order order, JoinKind kind) {
  Script script(order);
  const uint32_t key_count = kind == JoinKind::kLeft ? 2 : 1;
  const bool finds_rows = kind != JoinKind::kAnti;
  Plan plan(script.shape);
  std::vector<Term> columns{plan.column(0), plan.column(1)};
  plan.probe(kind, script.index(key_count, finds_rows), {columns.begin(), columns.begin() + key_count});
  plan.match(kind == JoinKind::kSingle ? plan.apply(Op::equal, {plan.fetch(1), columns[1]})
             : kind == JoinKind::kSemi ? plan.fetch(1)
                                       : Term{});
  if (finds_rows) columns.push_back(plan.fetch(0));
  plan.emit(columns, Sink::kKeptRows);
  script.run_leg(plan);
  script.run_leg(plan, true);
  script.end();
  script.finish(kMade, plan.program().output);
}

void save_groups(Order order, bool has_join) {
  using enum GroupValue::Kind;
  Script script(order);
  Plan plan(script.shape);
  const Term key = plan.column(0);
  const Term word = plan.column(1);
  if (has_join) {
    plan.probe(JoinKind::kInner, script.index(1, true), {key});
    plan.match();
  }
  plan.aggregate({key, plan.constant(2)}, {{Accumulate::kNulls, word},
                                           {Accumulate::kSum, word},
                                           {Accumulate::kFloatSum, word},
                                           {Accumulate::kMinimum, key, order}});
  script.run_leg(plan);
  script.collect({{1, {0}, {order}},
                  8,
                  {{.kind = kKey},
                   {.kind = kExtreme, .extreme = {Accumulate::kMinimum, order}, .word = 5},
                   {.kind = kWideSum, .key = 1, .word = 2, .high_limb = 2},
                   {.kind = kWidenedSum, .key = 2, .word = 2, .nulls = 1},
                   {.kind = kCount, .nulls = 1},
                   {.kind = kSum, .word = 2},
                   {.kind = kFloat4Sum, .word = 4},
                   {.kind = kFloat8Sum, .word = 4}}});
  script.arrange({kMemory, kMade, {2, {{2, Order::kWide, kDescending}, {0, order, kNullsFirst}}}, {}, {}, 0, {}});
  script.finish(kSorted, row_shape({key.shape, key.shape, Shape::kCell, Shape::kCell, Shape::kWord}));
}

void save_windows(Order order, const QueryInput& table) {
  Script script(order);
  script.run_table(table);
  Plan plan(script.shape);
  plan.contend(plan.column(0), order, kDescending, 3);
  plan.emit({plan.column(0), plan.column(1)}, Sink::kKeptRows);
  script.run_leg(plan, true);
  script.end();
  script.arrange(every_window(kMade, order));
  const Shape key = shape_of(order);
  script.finish(kSorted, row_shape({key, Shape::kWord, key, key, key, Shape::kCell, Shape::kWord}));
}

}  // namespace

ArrangeRequest every_window(uint32_t rows, Order order) {
  using enum WindowColumn::Kind;
  using enum WindowColumn::Edge;
  const SortKey key{0, order, kNullsFirst};
  const SortKey word{1, Order::kWord, kDescending};
  const bool is_wide = order == Order::kWide;
  return {kMemory,
          rows,
          {2, {key, word}},
          {1, {key}},
          {1, {word}},
          10,
          {{.kind = kValue, .offset = -1},
           {kMinimum, kLastOfPartition, 0, order},
           {kMaximum, kLastPeer, 0, order},
           {kWideSum, kRow, static_cast<uint8_t>(is_wide ? 0 : 1), is_wide ? order : Order::kWord, 2},
           {kPosition},
           {kRows, kFirstPeer},
           {kPeerGroups},
           {.kind = kCount, .edge = kFirstOfPartition, .offset = 1},
           {kSum, kRow, 1},
           {kFloatSum, kRow, 1}}};
}

void save_stages(Order order, const QueryInput& table) {
  for (const JoinKind kind :
       {JoinKind::kInner, JoinKind::kLeft, JoinKind::kSemi, JoinKind::kAnti, JoinKind::kMark, JoinKind::kSingle})
    save_join(order, kind);
  for (const bool has_join : {false, true}) save_groups(order, has_join);
  save_windows(order, table);
}

}  // namespace millrace::test
