// Keeping the ranks of a save in step. One rank alone goes through the same steps.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "services/checkpoint/format.hpp"
#include "tenon/communicator.hpp"

namespace tenon::checkpoint {

// Numbers and texts, to be read back in the order they were put.
class Message {
 public:
  Message() = default;
  explicit Message(std::string bytes) : bytes_(std::move(bytes)) {}

  void put(std::uint64_t number) { bytes_ += little_endian_bytes(number, 8); }
  void put(std::string_view text) {
    put(text.size());
    bytes_ += text;
  }
  std::uint64_t number() { return little_endian(take(8)); }
  std::string text() { return std::string(take(number())); }

  bool at_end() const { return position_ == bytes_.size(); }
  const std::string& bytes() const { return bytes_; }

 private:
  std::string_view take(std::size_t count) {
    const std::string_view taken = std::string_view(bytes_).substr(position_, count);
    position_ += taken.size();
    return taken;
  }

  std::string bytes_;
  std::size_t position_ = 0;
};

// Runs `step` on every rank, and gives what each put in its message, by rank. If it throws on any
// rank, this throws on all, so that none is left waiting.
inline std::vector<Message> on_all_ranks(const Communicator& ranks,
                                         const std::function<void(Message&)>& step) {
  constexpr std::uint64_t succeeded = 0;
  Message own;
  own.put(succeeded);
  std::exception_ptr failure;
  const auto fail = [&](ErrorCode code, std::string_view what) {
    failure = std::current_exception();
    own = Message();
    own.put(static_cast<std::uint64_t>(code));
    own.put(what);
  };
  try {
    step(own);
  } catch (const Error& error) {
    fail(error.code(), error.what());
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::out_of_memory, "the host ran out of memory");
  } catch (const std::exception& error) {
    fail(ErrorCode::io, error.what());
  } catch (...) {
    fail(ErrorCode::io, "its progress function threw");
  }
  std::vector<std::string> received = ranks.exchange(own.bytes());
  if (failure) std::rethrow_exception(failure);
  std::vector<Message> messages;
  for (std::string& bytes : received) {
    Message& message = messages.emplace_back(std::move(bytes));
    if (const std::uint64_t code = message.number(); code != succeeded) {
      throw Error(static_cast<ErrorCode>(code),
                  "on rank " + std::to_string(messages.size() - 1) + ", " + message.text());
    }
  }
  return messages;
}

}  // namespace tenon::checkpoint
