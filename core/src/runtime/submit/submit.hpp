// The one way in which a command reaches a stream.
#pragma once

#include "runtime/submit/command.hpp"

namespace tenon::detail {

class StreamOwner;

// Checks, captures, orders, traces, issues and stamps the command. Call it without a lock.
void submit(const StreamOwner& stream, const Command& command);

// The buffer that `Issue::bad_data` will be on this stream, for building a graph.
tenon_buffer* bad_data_buffer(const StreamOwner& stream);

[[noreturn]] void refuse_unbound(std::string_view call);

}  // namespace tenon::detail
