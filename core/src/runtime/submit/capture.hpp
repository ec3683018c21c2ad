// Which commands go to a recorder in place of their stream. Call these without a lock.
#pragma once

#include <atomic>
#include <memory>
#include <string_view>
#include <thread>

#include "tenon/stream.hpp"

namespace tenon::detail {

class Recorder;

// While it exists, commands for the stream go to the recorder, and the thread that made it can
// queue on no other stream, since a replay would leave that work out.
class CaptureScope {
 public:
  enum class Reach : std::uint8_t { this_thread, all_threads };

  // Throws if some of those commands are being recorded already.
  CaptureScope(Stream stream, Reach reach, std::shared_ptr<Recorder> recorder);
  CaptureScope(const CaptureScope&) = delete;
  CaptureScope& operator=(const CaptureScope&) = delete;
  ~CaptureScope();

  const Stream stream;
  const Reach reach;
  const std::shared_ptr<Recorder> recorder;
  const std::thread::id thread = std::this_thread::get_id();
  const std::uint32_t epoch;

 private:
  const CaptureScope* outer_ = nullptr;
};

inline std::atomic<int> capture_count{0};
inline bool any_capture() noexcept { return capture_count.load(std::memory_order_relaxed) != 0; }

// The capture that this thread's work belongs to, when it is about `stream`, which may be null.
struct Capturing {
  std::shared_ptr<Recorder> recorder;  // null if there is none
  Stream stream;                       // the captured one, which may be another
};
Capturing capturing(const StreamOwner* stream);

// What takes this thread's commands for the stream, or null. Throws, naming `call`, if the thread
// is capturing another stream.
std::shared_ptr<Recorder> recorder_for(const StreamOwner& stream, std::string_view call);

// For a call that needs the stream to run, or that a replay cannot repeat: throws, naming `call`,
// if this thread's work belongs to any capture.
void refuse_in_capture(const Stream& stream, std::string_view call);
void refuse_in_capture(std::string_view call);

}  // namespace tenon::detail
