#pragma once

#include <string>
#include <vector>

#include "record/recorder.hpp"

namespace tenon::profiler {

struct RecordRequest {
  std::string output = "tenon.pftrace";
  std::vector<std::string> command;
  double delay = 0;     // seconds
  double duration = 0;  // seconds; 0: until the program ends
  RecorderOptions options;
};

// Runs the command to its end. Returns its exit status, or 128 plus the signal that ended it.
int record(const RecordRequest& request);

}  // namespace tenon::profiler
