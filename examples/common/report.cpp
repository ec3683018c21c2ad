#include "common/report.hpp"

#include <cstdio>
#include <nlohmann/json.hpp>

namespace tenon::examples {

struct Report::Fields {
  nlohmann::json object;
};

Report::Report(const Device& device) : fields_(std::make_unique<Fields>()) {
  set("device", device.name());
  for (const Statistic statistic : statistics()) {
    fields_->object[std::string(statistic_name(statistic))] = device.statistic(statistic);
  }
}

Report::~Report() = default;

void Report::set(const std::string& key, std::int64_t value) { fields_->object[key] = value; }
void Report::set(const std::string& key, double value) { fields_->object[key] = value; }
void Report::set(const std::string& key, const std::string& value) { fields_->object[key] = value; }
void Report::set(const std::string& key, const std::vector<double>& values) {
  fields_->object[key] = values;
}
void Report::set(const std::string& key, const std::vector<std::int64_t>& values) {
  fields_->object[key] = values;
}
void Report::set(const std::string& key, const std::vector<std::string>& values) {
  fields_->object[key] = values;
}

void Report::print() const {
  const std::string text =
      fields_->object.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  // JSON lets DEL and the controls from U+0080 to U+009F stand, but a terminal obeys them.
  for (std::size_t at = 0; at < text.size(); ++at) {
    const bool upper = text[at] == '\xC2' && static_cast<unsigned char>(text[at + 1]) < 0xA0;
    if (upper || text[at] == '\x7F') {
      std::printf("\\u%04x", static_cast<unsigned char>(text[upper ? ++at : at]));
    } else {
      std::putchar(text[at]);
    }
  }
  std::putchar('\n');
}

}  // namespace tenon::examples
