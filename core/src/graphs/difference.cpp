#include "graphs/difference.hpp"

#include <algorithm>
#include <cstring>

#include "operators/commands/launch.hpp"
#include "operators/transfer/elements.hpp"

namespace tenon::detail {
namespace {

class Comparison {
 public:
  Comparison(const Recording& earlier, const Recording& later) : earlier_(earlier), later_(later) {
    const auto& before = earlier.commands();
    const auto& now = later.commands();
    for (std::size_t i = 0; i < std::min(before.size(), now.size()); ++i)
      compare(before[i], now[i]);
    if (before.size() != now.size()) {
      note(other_, concat("it queued ", before.size(), " commands, and now queues ", now.size()));
    }
    if (earlier.ports().size() != later.ports().size()) {
      note(other_, "it returns another number of tensors");
    } else {
      for (std::size_t i = 0; i < later.ports().size(); ++i) {
        compare("its result", earlier.ports()[i], later.ports()[i]);
      }
    }
    if (other_) tensors_ |= from_outside(earlier) != from_outside(later);
  }

  Difference result() && { return {std::move(text_), tensors_ && (other_ || !scalars_)}; }

 private:
  static std::vector<const Storage*> from_outside(const Recording& recording) {
    std::vector<const Storage*> storages;
    for (const Recording::Value& value : recording.values()) {
      if (!value.made_inside) storages.push_back(value.storage);
    }
    return storages;
  }

  void note(bool& kind, std::string text) {
    kind = true;
    if (text_.empty()) text_ = std::move(text);
  }

  void compare(const Recorded& before, const Recorded& now) {
    if (before.kind != now.kind || before.name != now.name || before.opaque != now.opaque ||
        before.operands.size() != now.operands.size() ||
        before.scalars.size() != now.scalars.size()) {
      return note(other_, concat("it queued ", before.name, " where it now queues ",
                                 before.name == now.name ? "another " : "", now.name));
    }
    for (std::size_t i = 0; i < now.operands.size(); ++i) {
      compare(now.name, before.operands[i].tensor, now.operands[i].tensor);
      if (before.operands[i].written != now.operands[i].written) {
        note(other_, now.name + " writes other operands");
      }
    }
    if (before.kernel != now.kernel) note(other_, now.name + " is given other attributes");
    for (std::size_t i = 0; i < now.scalars.size(); ++i) {
      if (std::bit_cast<std::uint64_t>(before.scalars[i]) ==
          std::bit_cast<std::uint64_t>(now.scalars[i]))
        continue;
      note(scalars_, concat(now.name, " is given another value for ", scalar_text(before, now, i)));
    }
  }

  static std::string scalar_text(const Recorded& before, const Recorded& now, std::size_t i) {
    if (!now.kernel) return "a scalar";
    const hal::ScalarSchema& schema = now.kernel->schema->scalars[i];
    if (now.kernel->schema->name == "fill") return "its elements";  // the scalar holds their bits
    const auto shown = [&](const tenon_scalar& scalar) {
      return format_element(reinterpret_cast<const std::byte*>(&scalar),
                            schema.integer ? DType::i64 : DType::f64);
    };
    return concat(schema.name, ": ", shown(now.scalars[i]), ", not ", shown(before.scalars[i]));
  }

  void compare(const std::string& user, const Tensor& before, const Tensor& now) {
    if (!before || !now) {
      if (before || now) note(other_, user + " has gained or lost a tensor");
      return;
    }
    const TensorState& a = state_of(before);
    const TensorState& b = state_of(now);
    const Recording::Value& old_value = earlier_.value_of(*a.storage);
    const Recording::Value& new_value = later_.value_of(*b.storage);
    // What is made inside is known by its place among the values.
    const bool inside = old_value.made_inside && new_value.made_inside;
    const bool same_memory =
        inside ? &old_value - earlier_.values().data() == &new_value - later_.values().data() &&
                     a.storage->bytes == b.storage->bytes && a.storage->device == b.storage->device
               : a.storage == b.storage;
    if (same_memory && a.offset == b.offset && a.hash() == b.hash()) return;
    note(inside ? other_ : tensors_,
         concat(user, " uses another tensor or view (", describe(b), ")"));
  }

  const Recording& earlier_;
  const Recording& later_;
  std::string text_;
  bool tensors_ = false;
  bool scalars_ = false;
  bool other_ = false;
};

}  // namespace

Digest digest_of(const Recording& recording) {
  Digest digest;
  for (const Recorded& command : recording.commands()) {
    digest.commands = mix(digest.commands, std::hash<std::string>{}(command.name));
    for (const Recorded::Operand& operand : command.operands) {
      digest.commands = mix(digest.commands, operand.tensor ? state_of(operand.tensor).hash() : 0);
    }
    for (const tenon_scalar& scalar : command.scalars) {
      digest.scalars = mix(digest.scalars, std::bit_cast<std::uint64_t>(scalar));
    }
  }
  return digest;
}

Difference compare(const Recording& earlier, const Recording& later) {
  return Comparison(earlier, later).result();
}

}  // namespace tenon::detail
