#pragma once

#include <functional>
#include <map>
#include <string>

#include "tenon/stream.hpp"

namespace slow {

// The work of one step, given its number.
using Step = std::function<void(int)>;

// Sets up a mistake, or its mended form, and warms it up.
using Mistake = Step (*)(const tenon::Stream& stream, bool mended);

Step repeated_work(const tenon::Stream& stream, bool mended);
Step layout_copies(const tenon::Stream& stream, bool mended);
Step padding(const tenon::Stream& stream, bool mended);
Step unfused_chain(const tenon::Stream& stream, bool mended);

// By the kind of finding that each yields.
const std::map<std::string, Mistake>& mistakes();

}  // namespace slow
