#include "graphs/draws.hpp"

#include <atomic>
#include <tenon/transfer.hpp>

#include "runtime/devices.hpp"

namespace torch_tenon {
namespace {

std::mutex mutex;
auto& scopes = *new std::vector<const CapturedDraws::Scope*>;  // the newest first
std::atomic<int> scope_count{0};

}  // namespace

CapturedDraws::Scope::Scope(CapturedDraws& taker, const tenon::Stream& of_all_threads)
    : draws(taker), queue(of_all_threads) {
  const std::scoped_lock lock(mutex);
  scopes.insert(scopes.begin(), this);
  ++scope_count;
}

CapturedDraws::Scope::~Scope() {
  const std::scoped_lock lock(mutex);
  std::erase(scopes, this);
  --scope_count;
}

CapturedDraws::Draw CapturedDraws::next(const MaybeGenerator& given, std::int64_t counts) {
  const at::Generator generator = generator_or_default(given);
  if (scope_count != 0) {
    const std::scoped_lock lock(mutex);
    for (const Scope* scope : scopes) {
      if (scope->queue ? scope->queue != stream() : scope->thread != std::this_thread::get_id()) {
        continue;
      }
      std::vector<Source>& sources = scope->draws.sources_;
      auto source = std::ranges::find(sources, generator, &Source::generator);
      if (source == sources.end()) {
        source =
            sources.insert(source, {generator, tenon::empty(stream(), {2}, tenon::DType::i64)});
        // A tensor that no command uses would get no memory, and a draw may have no elements.
        tenon::clone(stream(), source->state);
      }
      return {source->state.select(0, 0), tenon::Expr(source->state.select(0, 1)) +
                                              std::exchange(source->count, source->count + counts)};
    }
  }
  const RandomState state = take_counts(generator, counts);
  return {state.seed, state.counter};
}

tenon::Tensor CapturedDraws::next_state(std::int64_t counts) {
  using namespace tenon::expr;
  const Draw draw = next({}, counts);
  return tenon::ops::map(stream(), select(index(0) == 0, draw.seed, draw.counter),
                         tenon::empty(stream(), {2}, tenon::DType::i64));
}

void CapturedDraws::renew(const tenon::Stream& queue) const {
  using namespace tenon::expr;
  for (const Source& source : sources_) {
    const RandomState now = take_counts(source.generator, source.count);
    tenon::ops::map(queue, select(index(0) == 0, now.seed, now.counter), source.state);
  }
}

}  // namespace torch_tenon
