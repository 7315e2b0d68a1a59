// Says the messages of an input to an engine, each after writing what it refers to.
#pragma once

#include <fcntl.h>
#include <poll.h>

#include <cstdio>
#include <optional>

#include "inputs.h"
#include "protocol/datagram.h"
#include "support/connection.h"

namespace millrace::test {

class Conversation {
 public:
  Conversation(const LocalEngine& local, const ConversationInput& input)
      : local_(local), input_(input), heap_(input.query.heap()), connection_(local) {
    const std::string path = local.path("table");
    file_ = engine::Descriptor(engine::check(open(path.c_str(), O_RDWR | O_CREAT | O_TRUNC, 0600), "could not open"));
    engine::check(write(file_.get(), heap_.bytes.data(), heap_.bytes.size()), "could not write");
    Control& control = connection_.control();
    control.job = input.query.job;
    control.sieve = input.query.sieve;
    std::memcpy(&control.scan, &input.scan, sizeof control.scan);
    std::snprintf(control.scan.path, sizeof control.scan.path, "%s", path.c_str());
  }

  // Nothing once the engine has hung up.
  std::optional<Reply> say(const Message& message, Connection& neighbour) {
    Request request{message.verb, message.index, message.value};
    if ((message.flags & Message::kKnownValue) != 0) request.value = known_value(message.verb, neighbour);
    fill_mailbox(message);
    std::vector<int> files;
    if ((message.flags & Message::kFile) != 0) {
      files.push_back(message.verb == Verb::kHello ? connection_.mailbox_file() : file_.get());
    }
    if ((message.flags & Message::kSecondFile) != 0) files.push_back(file_.get());
    std::string datagram = image_of(request);
    if ((message.flags & Message::kShort) != 0) datagram.pop_back();
    if ((message.flags & Message::kLong) != 0) datagram += datagram;
    if (!send_datagram(connection_.socket(), datagram.data(), datagram.size(), files)) return std::nullopt;
    if (message.verb == Verb::kRest && files.empty() && datagram.size() == sizeof request) {
      request = {Verb::kHello, 0, local_.board().token};
      if (!send_datagram(connection_.socket(), &request, sizeof request, {})) return std::nullopt;
    }

    pollfd readable{connection_.socket(), POLLIN | POLLRDHUP, 0};
    while (poll(&readable, 1, -1) < 0) insist(errno == EINTR, "only libFuzzer's watchdog interrupts a wait");
    if ((readable.revents & POLLRDHUP) != 0) return std::nullopt;
    const Reply reply = connection_.receive();
    insist(std::memchr(reply.text, 0, sizeof reply.text) != nullptr, "a reply's text ends");
    insist(reply.status == Status::kFailed || (reply.verb == request.verb && reply.index == request.index),
           "a reply is about its request");
    if (reply.verb == Verb::kHello && reply.status == Status::kOk) number_ = reply.value;
    if (reply.verb == Verb::kListRanges) std::memcpy(&listed_, connection_.control().data, sizeof listed_);
    return reply;
  }

 private:
  // The token, or the number of a job that another backend has opened.
  uint64_t known_value(Verb verb, Connection& neighbour) {
    if (verb == Verb::kHello) return local_.board().token;
    uint64_t& job = connection_.control().scan.join_job;
    if (job == 0) {
      neighbour.control().job = input_.query.fed_job;
      job = neighbour.ask({Verb::kOpenJob, 0, 0}).value;
    }
    return job;
  }

  void fill_for_stage(const Message& message) {
    const StageInput& stage = input_.stage;
    Control& control = connection_.control();
    const auto choose = [&](const auto& items) {
      return items.empty() ? nullptr : &items[message.choice % items.size()];
    };
    if (const auto* leg = choose(stage.legs)) control.leg = *leg;
    if (const auto* index = choose(stage.indexes)) control.index = *index;
    if (const auto* collect = choose(stage.collects)) control.collect = *collect;
    if (const auto* arrange = choose(stage.arranges)) control.arrange = *arrange;
    if (const auto* sent = choose(stage.rows); sent != nullptr && message.verb == Verb::kKeepRows) {
      control.leg.row = sent->shape;
      std::ranges::copy(sent->words, control.data);
      std::ranges::copy_backward(sent->bytes, std::end(control.data));
    }
    if (const auto* leg = choose(stage.programs); leg != nullptr && message.verb == Verb::kBeginRows) {
      control.program = leg->program;
      std::ranges::copy(leg->constants, control.data);
    }
  }

  // For the range that has just been listed, since no mutation could guess its serial. The tuple is the table's first.
  void fill_patch(const Message& message) {
    const kernels::Page page{heap_.bytes.data(), heap_.block_size};
    const Word tuple = page.lines() > 0 ? page.tuple(page.line(0)) : kUnfit;
    const uint32_t size = is_special(tuple) ? 0 : size_of(tuple);
    const std::string head =
        image_of(RangePatch{listed_.serial, listed_.lineage, listed_.first, message.lsn, message.count}) +
        image_of(PatchedRow{message.first, size});
    uint8_t* rest = std::ranges::copy(head, connection_.control().data).out;
    if (size > 0) std::copy_n(bytes_of(tuple).data, size, rest);
  }

  void fill_mailbox(const Message& message) {
    const QueryInput& query = input_.query;
    connection_.control().program = message.verb == Verb::kBeginSieve ? query.sieve_program : query.program;
    const bool has_rows = message.verb == Verb::kAppendRows && message.index < query.inner.size();
    std::ranges::copy(has_rows ? query.inner[message.index].bytes : query.constants, connection_.control().data);
    fill_for_stage(message);

    ChunkRequest& chunk = connection_.tray(message.index % kTrayCount).request;
    chunk.first = message.first;
    chunk.count = message.count;
    chunk.lsn = message.lsn;
    chunk.follows = message.tracking != 0;
    chunk.terms = {{message.tracking, 0, 0},
                   0,
                   static_cast<uint8_t>(message.tracking & 2),
                   static_cast<uint8_t>(message.tracking & 4)};
    if (message.verb == Verb::kPatch) fill_patch(message);
    std::memcpy(&chunk.may_fill, &message.may_fill, sizeof chunk.may_fill);
    std::memcpy(&chunk.wants_trial, &message.wants_trial, sizeof chunk.wants_trial);
    chunk.host_buffer = message.host_buffer;
    chunk.direct.words[0] = message.direct;
    chunk.host.words[0] = message.host;
    chunk.cached.words[0] = message.cached;
    chunk.whole.words[0] = message.whole;
    if ((message.flags & Message::kTakeBuffer) == 0 || number_ == 0) return;
    HostBuffers& buffers = connection_.host_buffers();
    if (chunk.host_buffer >= buffers.count) return;
    buffers.owners[chunk.host_buffer] = number_;
    std::ranges::copy(heap_.bytes, buffers.buffer(chunk.host_buffer));
  }

  const LocalEngine& local_;
  const ConversationInput& input_;
  const Heap heap_;
  Connection connection_;
  engine::Descriptor file_;
  uint64_t number_ = 0;
  RangeNote listed_{};
};

}  // namespace millrace::test
