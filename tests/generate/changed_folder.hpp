#pragma once

#include <nlohmann/json.hpp>

#include "generate/models.hpp"

namespace tenon::testing {

// A copy of the tiny model, after a JSON merge patch whose fields are the folder's files.
class ChangedFolder : public TempDir {
 public:
  explicit ChangedFolder(const nlohmann::json& patch) {
    std::filesystem::copy(tiny_model(), path());
    for (const auto& [name, change] : patch.items()) {
      const auto file = path() / name;
      auto content = nlohmann::json::parse(std::filesystem::exists(file) ? read_file(file) : "{}");
      content.merge_patch(change);
      std::filesystem::remove(file);
      if (!content.is_null()) write_file(file, content.dump());
    }
  }
};

}  // namespace tenon::testing
