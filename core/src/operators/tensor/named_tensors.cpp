#include "tenon/named_tensors.hpp"

#include <algorithm>
#include <mutex>
#include <numeric>

#include "operators/tensor/tensor_state.hpp"

namespace tenon {

// Finding the nearest names takes a pass over them all, which filling a map must not pay for. So a
// missing entry looks only when it throws: in the map, or in what the map has left behind.
struct detail::KnownNames {
  std::mutex mutex;
  const NamedTensors* live;
  std::vector<std::string> left;
};

namespace {

using namespace detail;

std::vector<std::string> names_of(const NamedTensors& tensors) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : tensors) names.push_back(name);
  return names;
}

// The fewest characters to add, drop or change.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t changed = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({changed, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

std::string complaint(const std::string& name, const std::vector<std::string>& names) {
  constexpr std::size_t most_shown = 3;
  constexpr std::size_t most_compared = 256;
  std::vector<std::pair<std::size_t, std::string_view>> ranked;
  for (const std::string_view other : names) {
    ranked.emplace_back(
        edit_distance(name.substr(0, most_compared), other.substr(0, most_compared)), other);
  }
  std::ranges::sort(ranked);
  ranked.resize(std::min(ranked.size(), most_shown));
  std::vector<std::string> nearest;
  for (const auto& [distance, other] : ranked) nearest.push_back(concat("'", other, "'"));
  return concat("there is no tensor named '", name, "'",
                nearest.empty()       ? ""
                : nearest.size() == 1 ? "; the nearest is "
                                      : "; the nearest are ",
                listed(nearest));
}

Tensor missing(const std::string& name, const std::shared_ptr<KnownNames>& known) {
  auto storage = std::make_unique<Storage>();
  storage->references = storage->first.references = 1;
  storage->first.storage = storage.get();
  storage->foreign = std::make_unique<ForeignMemory>();
  storage->foreign->complaint = [name, known] {
    const std::scoped_lock lock(known->mutex);
    return complaint(name, known->live != nullptr ? names_of(*known->live) : known->left);
  };
  return handle_to(storage.release()->first);
}

}  // namespace

void detail::refuse_missing(const TensorState& tensor) {
  throw Error(ErrorCode::not_found, tensor.storage->foreign->complaint());
}

NamedTensors::Entry::operator bool() const noexcept {
  const TensorState* const state = Access::pointer<Tensor>(*this);
  return state != nullptr && state->dtype != DType{};
}

// NOLINTNEXTLINE(misc-unconventional-assign-operator)
Tensor& NamedTensors::Entry::operator=(const Tensor& value) && {
  if (value) state_of(value);
  return tensors_->insert_or_assign(name_, value).first->second;
}

// Its tensors are about to go elsewhere.
void NamedTensors::leave() noexcept {
  const auto known = std::move(names_);
  if (known.use_count() < 2) return;
  const std::scoped_lock lock(known->mutex);
  known->left = names_of(*this);
  known->live = nullptr;
}

NamedTensors& NamedTensors::operator=(NamedTensors&& other) noexcept {
  leave();
  other.leave();
  Map::operator=(std::move(other));
  return *this;
}

NamedTensors::~NamedTensors() { leave(); }

NamedTensors::Entry NamedTensors::operator[](const std::string& name) {
  if (const auto found = find(name); found != end()) return {found->second, *this, name};
  if (!names_) {
    names_ = std::make_shared<KnownNames>();
    names_->live = this;
  }
  return {missing(name, names_), *this, name};
}

const Tensor& NamedTensors::at(const std::string& name) const {
  const auto found = find(name);
  if (found == end()) throw Error(ErrorCode::not_found, complaint(name, names_of(*this)));
  return found->second;
}

Tensor& NamedTensors::at(const std::string& name) {
  return const_cast<Tensor&>(std::as_const(*this).at(name));
}

}  // namespace tenon
