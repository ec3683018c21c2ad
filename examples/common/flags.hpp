#pragma once

#include <string>

namespace tenon::examples {

// What every example program takes. cli.hpp parses them.
struct CommonFlags {
  std::string device;
  std::string encoding;  // for read_text_file
  bool no_graphs = false;
  bool json = false;
};

}  // namespace tenon::examples
