#include "runtime/bad_data/taint.hpp"

namespace tenon::detail {

void Taint::add(std::span<const Run> sorted) {
  if (sorted.empty()) return;
  // Merged from the back, which needs no second list.
  std::size_t own = runs_.size();
  runs_.resize(own + sorted.size());
  for (std::size_t theirs = sorted.size(), place = runs_.size(); theirs > 0;) {
    runs_[--place] =
        own > 0 && sorted[theirs - 1] < runs_[own - 1] ? runs_[--own] : sorted[--theirs];
  }
  std::size_t kept = 0;
  for (std::size_t next = 1; next < runs_.size(); ++next) {
    if (!join(runs_[kept], runs_[next])) runs_[++kept] = runs_[next];
  }
  runs_.resize(kept + 1);
}

}  // namespace tenon::detail
