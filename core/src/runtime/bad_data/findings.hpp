// Bad data that a kernel has met, and who has been told of it.
#pragma once

#include <cstdint>
#include <exception>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

namespace tenon::detail {

// Names a stream among all that the process has had.
using StreamId = std::uint32_t;

// Copies between devices share it, so it has its own lock, under which no other is taken.
class Finding {
 public:
  enum class Audience : std::uint8_t {
    stream,     // a read on that stream, or a wait for it, has thrown it
    callbacks,  // a callback of that stream has been given it
    device,     // Device::synchronize has thrown it
    saves,      // a background save has failed with it
  };

  explicit Finding(std::string text) : message(std::move(text)) {}

  void tell(Audience audience, StreamId stream = 0);
  bool was_told(Audience audience, StreamId stream) const;
  // On any stream.
  bool was_told(Audience audience) const;
  bool was_told() const;

  const std::string message;

 private:
  mutable std::mutex mutex_;
  std::vector<std::pair<Audience, StreamId>> told_;
};

using Findings = std::vector<std::shared_ptr<Finding>>;

// One text for them all.
std::string describe(const Findings& findings);

// Tells each to the audience, and gives the error for it: null if there is none.
std::exception_ptr tell(const Findings& findings, Finding::Audience audience, StreamId stream = 0);

// The same, throwing the error.
void raise(const Findings& findings, Finding::Audience audience, StreamId stream = 0);

}  // namespace tenon::detail
