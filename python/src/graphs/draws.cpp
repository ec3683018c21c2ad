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

CapturedDraws::Source* CapturedDraws::source_for(const at::Generator& generator) {
  for (const Scope* scope : scopes) {
    if (scope->queue ? scope->queue != stream() : scope->thread != std::this_thread::get_id()) {
      continue;
    }
    std::vector<Source>& sources = scope->draws.sources_;
    const auto known = std::ranges::find(sources, generator, &Source::generator);
    if (known != sources.end()) return &*known;
    static std::int64_t names = 0;
    sources.push_back({generator, tenon::empty(stream(), {2}, tenon::DType::i64), 0, ++names});
    // A tensor that no command uses would get no memory, and a draw may have no elements.
    tenon::clone(stream(), sources.back().state);
    return &sources.back();
  }
  return nullptr;
}

CapturedDraws::Draw CapturedDraws::next(const MaybeGenerator& given, std::int64_t counts) {
  const at::Generator generator = generator_or_default(given);
  if (scope_count != 0) {
    const std::scoped_lock lock(mutex);
    if (Source* const source = source_for(generator)) {
      const std::int64_t before = std::exchange(source->count, source->count + counts);
      return {source->state.select(0, 0), tenon::Expr(source->state.select(0, 1)) + before};
    }
  }
  const RandomState state = take_counts(generator, counts);
  return {state.seed, state.counter};
}

std::optional<RandomState> CapturedDraws::state_of(const at::Generator& generator) {
  if (scope_count == 0 || generator.device().index() != current_device()) return std::nullopt;
  const std::scoped_lock lock(mutex);
  const Source* const source = source_for(generator);
  return source == nullptr ? std::nullopt
                           : std::optional(RandomState{source->name, ~source->count});
}

bool CapturedDraws::set_state(const at::Generator& generator, RandomState state) {
  const std::optional<RandomState> now = state_of(generator);
  TORCH_CHECK(now ? state.counter < 0 && state.seed == now->seed : state.counter >= 0,
              "a replay draws anew, so a capture cannot seed a generator, and a random state ",
              "cannot pass into a capture or out of one");
  if (!now) return false;
  const std::scoped_lock lock(mutex);
  if (Source* const source = source_for(generator)) source->count = ~state.counter;
  return true;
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
