// What the engine checks before it runs a program. Each case spoils a sound request in one way.

#include "fixtures.h"

namespace millrace::test {
namespace {

class ValidationTest : public EngineTest {
 protected:
  // The instructions of sound_plan().
  enum Step : uint8_t { kLoad, kFilter, kLoadText, kAmong, kWiden, kProbe, kFetch, kAdd, kMatch, kEmit, kStore };
  // And its constants.
  enum Constant : uint8_t { kMissing, kBound, kMissingText, kList };

  Plan sound_plan() const {
    Plan plan(heap_);
    const Term number = plan.load(0, Form::kInteger, 0, 0);
    plan.filter(number, Op::greater, 0);
    const Term text = plan.load(1, Form::kPayload, 0, "none");
    plan.apply(Op::among_texts, {text, plan.list({"a", "b"}, Shape::kTexts)});
    plan.apply(Op::decimal_to_wide, {number}, 0);
    plan.probe(JoinKind::kInner, inner_, {number});
    plan.match(plan.apply(Op::add, {number, plan.fetch(0)}));
    plan.emit({text});
    return plan;
  }

  Reply begin(
      const Plan& plan, const std::function<void(Control&)>& spoil = [](Control&) {}) {
    reconnect();
    backend().open_job({inner_});
    backend().prepare(heap_, plan);
    spoil(backend().control());
    return backend().ask({Verb::kBeginScan, 0, 0});
  }

  bool refuses_request(const std::function<void(Control&)>& spoil) {
    return failed_with(begin(sound_plan(), spoil), "bad request");
  }

  bool refuses(const std::function<void(Program&)>& spoil) {
    return refuses_request([&](Control& control) { spoil(control.program); });
  }

  // Joins, runs the body, and emits nothing.
  bool refuses_join(const std::function<void(Plan&, Term key)>& body) {
    Plan plan(heap_);
    const Term key = plan.load(0);
    plan.probe(JoinKind::kInner, inner_, {key});
    body(plan, key);
    return failed_with(begin(plan), "bad request");
  }

  const Heap heap_{{kInt4, kText}, {{1, "a"}}};
  const JoinTableShape inner_ = join_shape({Order::kWord});
};

// The checks come before any device.
MILLRACE_SUITE(Validation, ValidationTest, std::vector{Setting{DeviceKind::kCpu}});

TEST_P(Validation, PassesTheSoundProgram) {
  value_of(begin(sound_plan()));
  backend().build(0, {{1}});
  EXPECT_EQ(scan(heap_, sound_plan()).rows, Rows{{"a"}});
}

TEST_P(Validation, RefusesCountsPastTheirLimits) {
  for (uint32_t Program::*count :
       {&Program::instruction_count, &Program::register_count, &Program::cell_count, &Program::constant_count,
        &Program::constant_bytes, &Program::attribute_count, &Program::column_count, &Program::join_count}) {
    EXPECT_TRUE(refuses([&](Program& p) { p.*count = 1U << 31; }));
    EXPECT_TRUE(refuses([&](Program& p) { p.*count = 0; }));
  }
  EXPECT_TRUE(refuses([](Program& p) { p.register_count = kMaxRegisters; }));
  EXPECT_TRUE(refuses([](Program& p) { p.output.count = kMaxColumns + 1; }));
}

TEST_P(Validation, RefusesOperandsThatDoNotExistOrHaveAnotherShape) {
  EXPECT_TRUE(refuses([](Program& p) { p.instructions[kAdd].op = static_cast<Op>(UINT8_MAX); }));
  EXPECT_TRUE(refuses([](Program& p) { p.instructions[kAdd].result = p.register_count; }));
  EXPECT_TRUE(refuses([](Program& p) { p.instructions[kAdd].immediate = 0; }));
  EXPECT_TRUE(refuses([](Program& p) { p.instructions[kAdd].operands[0] = p.instructions[kAdd].result; }));
  EXPECT_TRUE(refuses([](Program& p) { p.instructions[kAdd].operands[0] = kFirstConstant + p.constant_count; }));
  EXPECT_TRUE(refuses([](Program& p) { p.instructions[kAdd].operands[2] = UINT16_MAX; }));
  EXPECT_TRUE(refuses([](Program& p) { p.instructions[kWiden].cell = p.cell_count; }));
  EXPECT_TRUE(refuses([](Program& p) { p.instructions[kAmong].operands[0] = p.instructions[kLoad].result; }));
  EXPECT_TRUE(refuses([](Program& p) { p.instructions[kAmong].operands[1] = kFirstConstant + Operand{kMissingText}; }));
  EXPECT_TRUE(refuses([](Program& p) { p.instructions[kFilter].operands[1] = p.instructions[kLoad].result; }));
  EXPECT_TRUE(refuses([](Program& p) { p.instructions[kStore].operands[0] = p.instructions[kLoad].result; }));
  EXPECT_TRUE(refuses([](Program& p) { p.instructions[kStore].operands[1] = p.instructions[kLoad].result; }));
  EXPECT_TRUE(refuses([](Program& p) { p.instructions[kStore].index = 1; }));
  EXPECT_TRUE(refuses([](Program& p) { p.instructions[kFetch].index = 1; }));
  EXPECT_TRUE(refuses([](Program& p) { p.instructions[kLoad].index = p.column_count; }));
}

TEST_P(Validation, RefusesForksThatLeaveRowsWithoutValues) {
  const auto is_refused = [&](const std::function<Term(Plan&, Term fork, Term number)>& body) {
    Plan plan(heap_);
    const Term number = plan.load(0);
    const Term fork = plan.fork();
    plan.settle(fork, number, kIfTrue, number);
    const Term value = body(plan, fork, number);
    plan.probe(JoinKind::kInner, inner_, {number});
    plan.match();
    plan.emit({value});
    return failed_with(begin(plan), "bad request");
  };
  EXPECT_FALSE(is_refused([](Plan& p, Term fork, Term number) { return p.rejoin(fork, number); }));
  EXPECT_TRUE(is_refused([](Plan&, Term, Term number) { return number; }));
  EXPECT_TRUE(is_refused([](Plan& p, Term fork, Term) { return p.rejoin(fork, p.load(1, Form::kPayload)); }));
  EXPECT_TRUE(is_refused([](Plan& p, Term fork, Term) { return p.rejoin(fork, p.apply(Op::add, {fork, fork})); }));
  EXPECT_TRUE(is_refused([](Plan& p, Term fork, Term number) {
    const Term inner = p.apply(Op::add, {number, number});
    p.rejoin(fork, inner);
    return inner;
  }));
  EXPECT_TRUE(is_refused([](Plan& p, Term fork, Term number) {
    p.filter(number, Op::greater, 0);
    return p.rejoin(fork, number);
  }));
  EXPECT_TRUE(is_refused([](Plan& p, Term fork, Term number) {
    const Term result = p.rejoin(fork, number);
    p.program().instructions[2].index = 0;
    return result;
  }));
  EXPECT_TRUE(is_refused([](Plan& p, Term fork, Term number) {
    std::vector<Term> forks(kMaxForkDepth);
    for (Term& each : forks) each = p.fork();
    for (; !forks.empty(); forks.pop_back()) number = p.rejoin(forks.back(), number);
    return p.rejoin(fork, number);
  }));
}

TEST_P(Validation, RefusesConstantsOutsideTheirBytes) {
  EXPECT_TRUE(refuses([](Program& p) { p.constants[kMissingText] = offset_word(p.constant_bytes - 3, 4); }));
  EXPECT_TRUE(refuses([](Program& p) { p.constants[kList] += 4; }));
  for (const int word : {0, 1}) {
    for (const Word wrong : {Word{1000}, Word{-1}, kUnfit}) {
      EXPECT_TRUE(refuses_request([&](Control& control) {
        reinterpret_cast<Word*>(control.data + offset_of(control.program.constants[kList]))[word] = wrong;
      }));
    }
  }
}

TEST_P(Validation, RefusesColumnsThatDoNotSuitTheirAttributes) {
  for (const Attribute attribute : {Attribute{4, 1}, {3, 4}, {0, 4}, {-2, 4}, {4, 0}, {4, 6}, {16, 16}, kText}) {
    EXPECT_TRUE(refuses([&](Program& p) { p.attributes[0] = attribute; }));
  }
  EXPECT_TRUE(refuses([](Program& p) { p.attributes[1] = kInt8; }));
  EXPECT_TRUE(refuses([](Program& p) { p.columns[1].missing = p.columns[0].missing; }));
  EXPECT_TRUE(refuses([](Program& p) { p.columns[0].missing = 0; }));
  EXPECT_TRUE(refuses([](Program& p) { p.columns[0].form = static_cast<Form>(99); }));
}

TEST_P(Validation, RefusesJoinsAndSinksOutOfOrder) {
  EXPECT_TRUE(refuses([](Program& p) { p.instruction_count = kEmit; }));
  EXPECT_TRUE(refuses([](Program& p) { p.instruction_count = kStore; }));
  EXPECT_TRUE(refuses([](Program& p) { p.instructions[kMatch] = p.instructions[kLoadText]; }));
  EXPECT_TRUE(refuses([](Program& p) { p.instructions[p.instruction_count++] = p.instructions[kFilter]; }));
  EXPECT_TRUE(refuses([](Program& p) { p.joins[0].orders[0] = Order::kFloat; }));
  EXPECT_TRUE(refuses([](Program& p) { p.joins[0].progress = p.joins[0].candidate; }));
  EXPECT_TRUE(refuses([](Program& p) { p.sink = Sink::kGroups; }));
  EXPECT_TRUE(refuses([](Program& p) { p.sink = Sink::kJoinTable; }));
}

// The second turn of the loop over duplicates would find a Word where it expects Bytes, or never end.
TEST_P(Validation, RefusesWhatWouldUpsetALoopOverDuplicates) {
  EXPECT_TRUE(refuses([](Program& p) { p.instructions[kFetch].result = p.joins[0].candidate; }));
  EXPECT_FALSE(refuses_join([](Plan& plan, Term key) {
    plan.match(plan.apply(Op::add, {key, key}));
    plan.emit({});
  }));
  EXPECT_TRUE(refuses_join([](Plan& plan, Term key) {
    plan.apply(Op::add, {key, key});
    plan.program().instructions[2].result = key.operand;
    plan.match();
    plan.emit({});
  }));
  EXPECT_TRUE(refuses_join([](Plan& plan, Term) {
    plan.filter(plan.fetch(0), Op::equal, 1);
    plan.match();
    plan.emit({});
  }));
}

TEST_P(Validation, RefusesAggregatesOfAnotherShape) {
  for (const Order order : {Order::kWord, Order::kBytes, Order::kWide, static_cast<Order>(99)}) {
    const bool refused = refuses_join([&](Plan& plan, Term key) {
      plan.match();
      plan.aggregate({key}, {{Accumulate::kMinimum, key, order}});
    });
    EXPECT_EQ(refused, order != Order::kWord);
  }
}

TEST_P(Validation, RefusesAMalformedScan) {
  EXPECT_TRUE(refuses_request([](Control& control) { control.scan.segment_blocks = 0; }));
  EXPECT_TRUE(refuses_request([](Control& control) { control.scan.map_page_blocks = 0; }));
  EXPECT_TRUE(refuses_request([](Control& control) { control.scan.transport = static_cast<TransportKind>(99); }));
  EXPECT_TRUE(refuses_request([](Control& control) { std::memset(&control.scan.checksums, 2, 1); }));
  EXPECT_TRUE(refuses_request([](Control& control) { std::ranges::fill(control.scan.path, 'x'); }));
}

TEST_P(Validation, RefusesAMalformedJob) {
  JoinTableShape mismatched = inner_;
  mismatched.keys[0] = Order::kBytes;
  for (const JoinTableShape& shape : {mismatched, join_shape({}), join_shape({Order::kWord}, {Shape::kTable})}) {
    EXPECT_THROW(Backend(local()).open_job({shape}), std::runtime_error);
  }
  backend().control().job.join_count = kMaxJoins + 1;
  EXPECT_TRUE(failed_with(backend().ask({Verb::kOpenJob, 0, 0}), "bad request"));
}

TEST_P(Validation, RefusesInnerRowsOutsideTheMailbox) {
  backend().open_job({join_shape({Order::kBytes}), join_shape({Order::kWide})});
  EXPECT_TRUE(failed_with(backend().ask({Verb::kAppendRows, 0, UINT64_MAX}), "bad request"));
  EXPECT_TRUE(failed_with(backend().append(0, {{offset_word(kControlBytes - 1, 2)}}), "bad request"));
  EXPECT_TRUE(failed_with(backend().append(1, {{"too short"}}), "bad request"));
  EXPECT_TRUE(failed_with(backend().append(2, {{1}}), "bad request"));
}

}  // namespace
}  // namespace millrace::test
