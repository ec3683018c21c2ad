// Running tenon-train and reading its report.
#pragma once

#include <nlohmann/json.hpp>

#include "support/devices.hpp"

namespace tenon::testing {

using ::testing::AllOf;
using ::testing::DoubleNear;
using ::testing::HasSubstr;
using ::testing::Pointwise;
using Words = std::vector<std::string>;

inline Words operator+(Words front, const Words& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

inline Words tenon_train() { return {build_dir() / "bin/tenon-train"}; }

// Runs a command that prints one JSON object, and nothing else, on stdout.
inline nlohmann::json report_of(const Words& command) {
  const Outcome outcome = run(command);
  if (outcome.status != 0) throw std::runtime_error("the run failed: " + outcome.err);
  return nlohmann::json::parse(outcome.out);
}

inline std::vector<double> losses_of(const Words& command) { return report_of(command)["loss"]; }

class SmallRun : public ::testing::Test {
 protected:
  // 20 steps of these 300 bytes cross three epochs, each with a short last batch.
  SmallRun() {
    std::string text;
    for (int i = 0; text.size() < 300; ++i) text += std::to_string(i * i) + " is a square. ";
    write_file(dir / "text", text.substr(0, 300));
  }

  Words small(const std::string& device, int steps = 20) const {
    return tenon_train() + Words{"--text",
                                 dir / "text",
                                 "--batch",
                                 "47",
                                 "--hidden",
                                 "24",
                                 "--sample",
                                 "5",
                                 "--json",
                                 "--device",
                                 device,
                                 "--steps",
                                 std::to_string(steps)};
  }
  Words saving() const { return {"--checkpoint", dir / "run"}; }

  TempDir dir;
};

}  // namespace tenon::testing
