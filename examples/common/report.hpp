#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "tenon/device.hpp"

namespace tenon::examples {

// The object that --json prints. NaN and infinity become null, and invalid UTF-8 becomes U+FFFD.
class Report {
 public:
  // Starts with the device's name and all its statistics, as of now.
  explicit Report(const Device& device);
  ~Report();

  void set(const std::string& key, std::int64_t value);
  void set(const std::string& key, double value);
  void set(const std::string& key, const std::string& value);
  void set(const std::string& key, const std::vector<double>& values);
  void set(const std::string& key, const std::vector<std::int64_t>& values);
  void set(const std::string& key, const std::vector<std::string>& values);

  // One line, on stdout.
  void print() const;

 private:
  struct Fields;
  std::unique_ptr<Fields> fields_;
};

}  // namespace tenon::examples
