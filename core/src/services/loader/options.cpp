#include "services/loader/options.hpp"

#include "support/fail.hpp"
#include "support/unshared.hpp"
#include "tenon/loader.hpp"

namespace tenon {

void detail::require_at_least(std::string_view name, std::int64_t value, std::int64_t least) {
  if (value < least) {
    refuse("the loader's ", name, " is ", value, ", but must be ", least, " or more");
  }
}

using detail::require_at_least;
using detail::unshared;

LoaderOptions& LoaderOptions::batch_size(std::int64_t examples) {
  require_at_least("batch size", examples, 1);
  unshared(settings_).batch_size = examples;
  return *this;
}

LoaderOptions& LoaderOptions::shuffle(std::int64_t seed) {
  unshared(settings_).seed = seed;
  return *this;
}

LoaderOptions& LoaderOptions::epochs(std::int64_t count) {
  require_at_least("epoch count", count, 0);
  unshared(settings_).epochs = count;
  return *this;
}

LoaderOptions& LoaderOptions::depth(int batches) {
  require_at_least("depth", batches, 1);
  unshared(settings_).depth = batches;
  return *this;
}

LoaderOptions& LoaderOptions::workers(int threads) {
  require_at_least("worker count", threads, 1);
  unshared(settings_).workers = threads;
  return *this;
}

LoaderOptions& LoaderOptions::pad(bool wanted) {
  unshared(settings_).pads = wanted;
  return *this;
}

LoaderOptions& LoaderOptions::shard(int rank, int ranks) {
  require_at_least("rank", rank, 0);
  require_at_least("number of ranks", ranks, std::int64_t{rank} + 1);
  detail::LoaderSettings& settings = unshared(settings_);
  settings.rank = rank;
  settings.ranks = ranks;
  return *this;
}

LoaderOptions& LoaderOptions::start_at(std::string_view bookmark) {
  unshared(settings_).start = detail::Bookmark::parse(bookmark);
  return *this;
}

}  // namespace tenon
