// What the graph tests share.
#pragma once

#include "support/devices.hpp"
#include "tenon/graph.hpp"
#include "tenon/ops.hpp"

namespace tenon::testing {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

}  // namespace tenon::testing
