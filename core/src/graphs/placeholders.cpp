#include "graphs/placeholders.hpp"

#include <algorithm>

#include "graphs/recording.hpp"
#include "operators/tensor/lifetime.hpp"
#include "runtime/device/device_state.hpp"
#include "runtime/submit/submit.hpp"
#include "tenon/transfer.hpp"

namespace tenon::detail {
namespace {

Storage& storage_of(const Tensor& tensor) { return *state_of(tensor).storage; }

// The kernels were prepared for the start of an allocation.
bool is_aligned(const TensorState& tensor) {
  const std::uint64_t alignment = tensor.storage->device->driver.info.alignment;
  return !tensor.storage->adopted && tensor.offset % std::max<std::uint64_t>(alignment, 16) == 0;
}

}  // namespace

Placeholders::Placeholders(std::uint32_t capture, std::span<const Tensor> tensors,
                           std::span<const Recorded> commands) {
  for (const Tensor& tensor : tensors) {
    const Storage& storage = storage_of(tensor);
    if (storage.capture != capture || storage.stamps != nullptr || !tensor.is_contiguous() ||
        tensor.byte_count() != storage.bytes || !numbers_.emplace(&storage, all_.size()).second) {
      refuse("placeholder ", all_.size(), ", ", describe(state_of(tensor)),
             ", must be all of a tensor that the capture made on its stream, and be named once");
    }
    all_.push_back({tensor});
  }
  if (empty()) return;
  for (const Recorded& command : commands) {
    for (const Recorded::Operand& operand : command.operands) {
      if (!operand.tensor || storage_of(operand.tensor).bytes == 0) continue;
      const TensorState& used = state_of(operand.tensor);
      if (const auto found = numbers_.find(used.storage); found != numbers_.end()) {
        all_[found->second].used = true;
        all_[found->second].written |= operand.written;
      } else if (used.count != 0) {
        const Span span = span_of(used);
        own_.emplace(span.place.memory, Own{span, operand.written});
      }
    }
  }
}

Placeholders::Address Placeholders::address_of(const TensorState& tensor) {
  const Storage* owner = tensor.storage;
  while (owner->foreign && owner->foreign->backing) owner = &storage_of(owner->foreign->backing);
  if (owner->block == nullptr) return {};
  return {owner->block->slab->number, tensor.storage->offset + tensor.offset};
}

void Placeholders::check(const Stream& stream, std::span<const Tensor> tensors) const {
  if (tensors.size() != all_.size()) {
    refuse("Graph::replay is given ", tensors.size(), " tensors, and the graph has ", all_.size(),
           " placeholders");
  }
  std::vector<std::pair<Place, std::size_t>> starts;
  starts.reserve(all_.size());
  for (std::size_t i = 0; i < all_.size(); ++i) {
    const TensorState& given = state_of(tensors[i]);
    if (given.storage->device != owner_of(stream).device.get() || given.storage->pinned ||
        !tensors[i].is_contiguous() ||
        tensors[i].byte_count() != storage_of(all_[i].tensor).bytes) {
      refuse("Graph::replay: tensor ", i, ", ", describe(given), ", must be contiguous, on ",
             stream.device().name(), ", and have the bytes of ",
             describe(state_of(all_[i].tensor)));
    }
    if (is_unbound(*given.storage)) refuse_unbound("Graph::replay");
    if (!all_[i].used) continue;
    const Span span = span_of(given);
    starts.emplace_back(span.place, i);
    for (auto [each, end] = own_.equal_range(span.place.memory); each != end; ++each) {
      const Own& own = each->second;
      if ((own.written || all_[i].written) && own.span.meets(span)) {
        refuse(
            "Graph::replay: tensor ", i,
            " overlaps one that the graph itself uses, and the graph writes to one; pass a clone");
      }
    }
  }
  std::ranges::sort(starts);
  for (auto first = starts.begin(); first != starts.end(); ++first) {
    const std::size_t a = first->second;
    for (auto next = first + 1; next != starts.end(); ++next) {
      const std::size_t b = next->second;
      if (!spans_meet(state_of(tensors[a]), state_of(tensors[b]))) break;
      if (all_[a].written || all_[b].written) {
        refuse("Graph::replay: tensors ", a, " and ", b, " overlap, and the graph writes to one");
      }
    }
  }
}

bool Placeholders::have_settled_for(const Recorded& command) const {
  if (empty()) return true;
  return can_be_named() &&
         std::ranges::all_of(command.operands, [&](const Recorded::Operand& operand) {
           if (!operand.tensor || operand.tensor.element_count() == 0) return true;
           const auto found = numbers_.find(&storage_of(operand.tensor));
           return found == numbers_.end() || all_[found->second].home.slab != 0;
         });
}

bool Placeholders::settle() {
  ++loans_;
  if (empty() || loans_ == 1 || !is_time_to_try(loans_)) return false;
  bool changes = false;
  for (Placeholder& each : all_) {
    const Address home =
        each.stays > std::min<std::uint64_t>(loans_, 64) / 2 ? each.last : Address{};
    changes |= std::exchange(each.home, home) != home;
  }
  are_home_ = true;
  return changes;
}

Placeholders::Loan::Loan(Placeholders& placeholders, const Stream& stream,
                         std::span<const Tensor> tensors)
    : placeholders_(placeholders), given_(tensors), lent_(tensors.size()) {
  placeholders.check(stream, tensors);
  if (tensors.empty()) return;
  placeholders.are_home_ = true;
  try {
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      Placeholder& each = placeholders.all_[i];
      if (!each.used) continue;
      lent_[i] = is_aligned(state_of(tensors[i])) ? tensors[i] : clone(stream, tensors[i]);
      bind(storage_of(each.tensor), lent_[i], 0);
      const Address now = address_of(state_of(lent_[i]));
      each.stays = std::exchange(each.last, now) == now ? each.stays + 1 : 1;
      placeholders.are_home_ &= each.home.slab == 0 || each.home == now;
    }
    const Lock lock = owner_of(stream).device->lock();
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (lent_[i]) storage_of(placeholders.all_[i].tensor).taint() = storage_of(lent_[i]).taint();
    }
  } catch (...) {
    end();
    throw;
  }
  placeholders.is_lent_ = true;
}

void Placeholders::Loan::finish(const Stream& stream) const {
  const std::vector<Placeholder>& all = placeholders_.all_;
  if (all.empty()) return;
  Lock lock = owner_of(stream).device->lock();
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (!all[i].written) continue;
    Storage& own = storage_of(all[i].tensor);
    Storage& theirs = storage_of(lent_[i]);
    if (own.bytes == theirs.bytes) theirs.taint().clear();
    theirs.taint().add(own.taint());
  }
  lock.unlock();
  for (std::size_t i = 0; i < all.size(); ++i) {
    if (all[i].written && !is_aligned(state_of(given_[i]))) copy(stream, lent_[i], given_[i]);
  }
}

Placeholders::Loan::~Loan() { end(); }

void Placeholders::Loan::end() noexcept {
  placeholders_.is_lent_ = false;
  for (std::size_t i = 0; i < lent_.size(); ++i) {
    if (lent_[i]) bind(storage_of(placeholders_.all_[i].tensor), {}, 0);
  }
}

}  // namespace tenon::detail
