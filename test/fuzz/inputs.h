// What the input of each fuzz target stands for.
#pragma once

#include "support/plan.h"
#include "tape.h"

namespace millrace::test {

// A page of any size whose two ends are given, and the table that it is taken to belong to.
struct PageInput {
  static constexpr Attribute kLayouts[] = {kChar, kInt2, kInt4,   kInt8,  kInterval,
                                           kUuid, kText, {-1, 8}, {6, 2}, {64, 1}};

  uint8_t doublings = 0;  // of the smallest block size
  std::string layouts;
  std::string head;
  std::string tail;

  void describe(Tape& tape);
  Heap heap() const;
};

// All that a backend writes for one scan, and the table.
struct QueryInput {
  static constexpr uint32_t kPageBytes = 1024;

  struct InnerRows {
    uint8_t count;
    std::string bytes;
  };

  struct Damage {
    uint16_t offset;
    uint8_t byte;
  };

  JobRequest job{};
  JobRequest fed_job{};  // for Sink::kJoinTable
  std::vector<InnerRows> inner;
  Program program{};
  std::string constants;
  std::vector<std::string> tuples;
  std::vector<Damage> damage;
  Program sieve_program{};  // if the job holds its groups
  SieveRequest sieve{};
  ArrangeRequest arrange{};  // for Sink::kKeptRows

  void describe(Tape& tape);
  Heap heap() const;
};

// One message, and what its tray holds. The sets have a bit for each of a chunk's first blocks.
struct Message {
  // What no mutation could guess, and what does not fit the other fields.
  enum Flag : uint8_t { kKnownValue = 1, kFile = 2, kSecondFile = 4, kTakeBuffer = 8, kShort = 16, kLong = 32 };

  Verb verb;
  uint8_t flags = 0;
  uint32_t index = 0;
  uint64_t value = 0;
  uint32_t first = 0;
  uint32_t count = 0;
  uint8_t lsn = 0;
  uint8_t may_fill = 0;
  uint8_t wants_trial = 0;
  uint32_t host_buffer = kNoBuffer;
  uint8_t direct = 0;
  uint8_t host = 0;
  uint8_t cached = 0;
  uint8_t whole = 0;
  uint8_t choice = 0;  // among the things of its verb in StageInput
  uint8_t tracking = 0;
};

// What the verbs of stages find in the mailbox.
struct StageInput {
  // The two ends of Control::data.
  struct SentRows {
    RowShape shape;
    std::string words;
    std::string bytes;
  };

  struct LegProgram {
    Program program;
    std::string constants;
  };

  std::vector<LegRequest> legs;
  std::vector<IndexRequest> indexes;
  std::vector<CollectRequest> collects;
  std::vector<ArrangeRequest> arranges;
  std::vector<SentRows> rows;
  std::vector<LegProgram> programs;

  void describe(Tape& tape);
};

struct ConversationInput {
  std::vector<Message> messages;
  ScanRequest scan{};
  StageInput stage;
  QueryInput query;

  void describe(Tape& tape);
};

template <class Input>
std::unique_ptr<Input> read_input(const uint8_t* data, size_t size) {
  auto input = std::make_unique<Input>();
  Tape tape({data, size});
  input->describe(tape);
  return input;
}

// Ends the run, which makes libFuzzer save the input.
void insist(bool condition, const char* what);

}  // namespace millrace::test
