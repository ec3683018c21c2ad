// The places in a program from which work is queued: paths of spans and origins.
#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "file/writer.hpp"

namespace tenon::profiler {

class Sites {
 public:
  using Id = std::uint32_t;  // 0 is outside all spans

  // `name` is the id of a text.
  Id inside(Id outer, std::uint32_t name) {
    if (name == 0) return outer;
    const auto [entry, added] = ids_.try_emplace(std::uint64_t{outer} << 32 | name, nodes_.size());
    if (added) nodes_.push_back({outer, name});
    return entry->second;
  }

  // Its lines, outermost first. A long path keeps its inner end. `text` gives that of an id.
  template <typename TextOf>
  TraceWriter::Value value(Id site, TraceWriter& writer, const TextOf& text) {
    constexpr std::size_t longest = 900;
    Node& node = nodes_[site];
    if (site == 0 || node.value != TraceWriter::Value{}) return node.value;
    std::string path = text(node.name);
    for (Id at = node.outer; at != 0 && path.size() + text(nodes_[at].name).size() < longest;
         at = nodes_[at].outer) {
      path.insert(0, text(nodes_[at].name) + '\n');
    }
    return node.value = writer.intern_value(path);
  }

 private:
  struct Node {
    Id outer = 0;
    std::uint32_t name = 0;
    TraceWriter::Value value{};
  };

  std::vector<Node> nodes_{1};
  std::unordered_map<std::uint64_t, Id> ids_;
};

}  // namespace tenon::profiler
