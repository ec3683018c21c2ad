#include "graphs/replay.hpp"

#include <unordered_map>

#include "profiling/origins.hpp"
#include "runtime/memory.hpp"

namespace torch_tenon {
namespace {

// Large results mostly return to the same place by themselves, as the plugin's graph needs. Small
// ones share their slabs with whatever the program keeps, so their memory is held for the next.
constexpr std::size_t largest_spare = 1 << 20;

View memory_of(const c10::Storage& storage) {
  if (storage.nbytes() == 0) return tenon::empty(stream(), {0}, DType::u8);
  return place_of(storage.mutable_data()).memory;
}

}  // namespace

Replay::Replay(const Inputs& inputs, const Function& function) {
  const OnDevice on(inputs.device());
  const CapturedDraws::Scope scope(draws_);
  graph_ = tenon::capture_with_placeholders(
      stream(), [&] { return record(inputs, function); }, tenon::Fusion::maps);
}

std::vector<View> Replay::record(const Inputs& inputs, const Function& function) {
  using enum Output::Kind;
  std::vector<View> placeholders = inputs.placeholders();
  std::vector<c10::Storage> spans;
  std::unordered_map<const c10::StorageImpl*, std::pair<Output::Kind, std::size_t>> places;
  for (const View& each : placeholders) {
    spans.push_back(storage_over(each));
    places[spans.back().unsafeGetStorageImpl()] = {in_span, spans.size() - 1};
  }
  const std::vector<Tensor> given = inputs.tensors_over(spans);
  for (const Tensor& tensor : function(given)) {
    require_here(tensor);
    const Layout layout(tensor, tensor.storage_offset() * tensor.element_size());
    const auto same = std::ranges::find_if(given, [&](auto& each) { return each.is_same(tensor); });
    if (same != given.end()) {
      outputs_.push_back({input, static_cast<std::size_t>(same - given.begin()), layout});
      continue;
    }
    const auto [place, is_new] =
        places.try_emplace(tensor.storage().unsafeGetStorageImpl(), in_result, results_.size());
    if (is_new)
      results_.push_back({placeholders.emplace_back(memory_of(tensor.storage())).byte_count()});
    const auto [kind, number] = place->second;
    TORCH_CHECK(kind != in_span || number < inputs.spans().size(), "it gives a view on the CPU");
    outputs_.push_back({kind, number, layout});
  }
  return placeholders;
}

c10::Storage Replay::storage_for(Result& result) {
  if (result.bytes > largest_spare) return new_storage(result.bytes);
  if (!result.spare || !result.spare.unique() || result.spare.nbytes() != result.bytes) {
    result.spare = new_storage(result.bytes);
  }
  return result.spare;
}

std::vector<Tensor> Replay::operator()(const Inputs& inputs) {
  const OnDevice on(inputs.device());
  const auto origin = origin_of_call();
  const std::scoped_lock lock(mutex_);
  std::vector<View> memory = inputs.memory();
  std::vector<c10::Storage> storages;
  for (Result& result : results_)
    memory.push_back(memory_of(storages.emplace_back(storage_for(result))));
  draws_.renew(stream());
  graph_.replay(memory);

  std::vector<Tensor> tensors;
  for (const auto& [kind, number, layout] : outputs_) {
    if (kind == Output::Kind::input) {
      tensors.push_back(inputs.tensors()[number]);
    } else if (kind == Output::Kind::in_result) {
      tensors.push_back(layout.over(storages[number]));
    } else {
      const Inputs::Span& span = inputs.spans()[number];
      const Tensor& base = inputs.tensors()[span.first];
      const auto* const start = static_cast<const std::byte*>(base.storage().data());
      tensors.push_back(layout.over(base.storage(), span.begin - start));
      // So autograd notices if a view that it has saved is changed through its base.
      if (!base.is_inference() && !tensors.back().is_inference()) {
        tensors.back().unsafeGetTensorImpl()->set_version_counter(
            base.unsafeGetTensorImpl()->version_counter());
      }
    }
  }
  return tensors;
}

void Replay::rest() {
  const std::scoped_lock lock(mutex_);
  for (Result& result : results_) result.spare = {};
}

}  // namespace torch_tenon
