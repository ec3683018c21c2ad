#include "graphs/comparison.hpp"

#include <algorithm>
#include <bit>

#include "operators/commands/launch.hpp"
#include "operators/tensor/lifetime.hpp"
#include "operators/transfer/elements.hpp"

namespace tenon::detail {
namespace {

std::string scalar_text(const Recorded& before, const Sketch& now, std::size_t i) {
  if (now.kernel == nullptr) return "a scalar";
  const hal::ScalarSchema& schema = now.kernel->schema->scalars[i];
  if (now.kernel->schema->name == "fill") return "its elements";  // the scalar holds their bits
  const auto shown = [&](const tenon_scalar& scalar) {
    return format_element(reinterpret_cast<const std::byte*>(&scalar),
                          schema.integer ? DType::i64 : DType::f64);
  };
  return concat(schema.name, ": ", shown(now.scalars[i]), ", not ", shown(before.scalars[i]));
}

bool has_same_roles(const Recorded& before, const Recorded& now) {
  return before.opaque == now.opaque &&
         std::ranges::equal(before.operands, now.operands, {}, &Recorded::Operand::written,
                            &Recorded::Operand::written);
}

}  // namespace

Comparison::Comparison(std::shared_ptr<const Recording> earlier)
    : earlier_(std::move(earlier)), own_(earlier_ ? earlier_->values().size() : 0) {}

bool Comparison::has(const Sketch& command) {
  if (!repeats()) return false;
  if (std::string difference = find_difference(command); !difference.empty()) {
    part(std::move(difference));
    return false;
  }
  ++count_;
  return true;
}

void Comparison::add(Recorded command) {
  const std::size_t index = count_;
  Recorded::Step function = command.opaque ? std::exchange(command.step, {}) : Recorded::Step{};
  // Only a host step comes here without having been offered to `has`.
  if (repeats() && index < earlier_->commands().size() &&
      !has_same_roles(earlier_->commands()[index], command)) {
    part(concat("it now queues another ", command.name));
  }
  std::vector<const TensorState*> operands;
  if (repeats()) {
    for (const auto& operand : command.operands)
      operands.push_back(Access::pointer(operand.tensor));
  }
  if (!has({command.kind, command.name, operands, command.scalars, command.kernel.get(),
            command.check ? &*command.check : nullptr})) {
    Recorder::add(std::move(command));
    ++count_;
  }
  if (function) functions_.emplace(index, std::move(function));
}

void Comparison::finish(std::vector<Tensor> ports) {
  ports_ = std::move(ports);
  if (!repeats()) return;
  const auto is_next_port = [&](const Tensor& port) { return is_next(Access::pointer(port)); };
  if (const std::size_t before = earlier_->commands().size(); count_ != before) {
    part(concat("it queued ", before, " commands, and now queues ", count_));
  } else if (ports_.size() != earlier_->ports().size() ||
             !std::ranges::all_of(ports_, is_next_port)) {
    part("it returns other tensors");
  } else if (!holds_alone()) {
    part("it keeps a tensor that it makes, or uses one where it used two");
  }
}

std::shared_ptr<Recording> Comparison::take_recording(const Stream& stream) {
  if (repeats()) part({});
  return std::make_shared<Recording>(stream, id, end(), std::move(ports_));
}

// Empty if there is none.
std::string Comparison::find_difference(const Sketch& now) {
  if (count_ == earlier_->commands().size()) return concat("it now queues ", now.name, " as well");
  const Recorded& before = earlier_->commands()[count_];
  __builtin_prefetch(&before + 1);
  if (before.kind != now.kind || before.name != now.name ||
      before.operands.size() != now.operands.size() ||
      before.scalars.size() != now.scalars.size()) {
    return concat("it queued ", before.name, " where it now queues ",
                  before.name == now.name ? "another " : "", now.name);
  }
  for (const TensorState* operand : now.operands) {
    if (!is_next(operand)) return concat(now.name, " uses another tensor or view");
  }
  if (before.kernel.get() != now.kernel) return concat(now.name, " is given other attributes");
  for (std::size_t i = 0; i < now.scalars.size(); ++i) {
    if (std::bit_cast<std::uint64_t>(before.scalars[i]) !=
        std::bit_cast<std::uint64_t>(now.scalars[i])) {
      return concat(now.name, " is given another value for ", scalar_text(before, now, i));
    }
  }
  if (!before.check || now.check == nullptr) return {};
  const std::string_view old_span = before.check->span_depth != 0 ? before.check->span.data() : "";
  const std::string_view span = is_in_own_span(*now.check) ? now.check->span.data() : "";
  if (before.check->first_row == now.check->first_row && old_span == span) return {};
  return concat(now.name, " would report bad data in another span or row");
}

// Compares an operand or a port. What is made inside stands for the value in whose place it is
// first met.
bool Comparison::is_next(const TensorState* now) {
  const Recording::Outline& old = earlier_->outlines()[operand_count_++];
  if (now == nullptr) return old.hash == 0;
  if (old.offset != now->offset || old.hash != now->hash()) return false;
  const Storage& storage = *now->storage;
  if (old.outside != nullptr) return old.outside == &storage;
  Tensor& own = own_[old.value];
  if (own) return state_of(own).storage == &storage;
  // One that has memory, and is read first, may have been filled by another thread.
  if (storage.capture != id || old.bytes != storage.bytes || old.device != storage.device ||
      (!old.written && storage.bytes != 0 && !is_unbound(storage))) {
    return false;
  }
  own = another_handle(*now);
  return true;
}

// Whether each tensor that was made inside is held only by the ports, and once by `own_`.
bool Comparison::holds_alone() const {
  std::ptrdiff_t others = 0;
  for (const Tensor& own : own_) {
    if (own) others += state_of(own).references + state_of(own).storage->references - 2;
  }
  return others == std::ranges::count_if(ports_, [&](const Tensor& port) {
           return port && state_of(port).storage->capture == id;
         });
}

// Records the commands so far, which are the earlier ones on this call's tensors.
void Comparison::part(std::string difference) {
  const auto same = std::span(earlier_->commands()).first(count_);
  std::vector<Recorded> commands(same.begin(), same.end());
  for (Recorded& command : commands) {
    for (Recorded::Operand& operand : command.operands) {
      if (!operand.tensor) continue;
      const TensorState& old = state_of(operand.tensor);
      const Tensor& own = own_[earlier_->number_of(*old.storage)];
      operand.tensor =
          make_view(own ? state_of(own) : old, old.dtype, old.shape, old.strides, old.offset);
    }
  }
  begin_with(std::move(commands));
  difference_ = std::move(difference);
  own_.clear();
  earlier_.reset();
}

}  // namespace tenon::detail
