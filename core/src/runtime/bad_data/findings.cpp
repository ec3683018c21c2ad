#include "runtime/bad_data/findings.hpp"

#include <algorithm>
#include <set>

#include "support/fail.hpp"

namespace tenon::detail {

void Finding::tell(Audience audience, StreamId stream) {
  const std::scoped_lock lock(mutex_);
  const std::pair listener(audience, stream);
  if (std::ranges::count(told_, listener) == 0) told_.push_back(listener);
}

bool Finding::was_told(Audience audience, StreamId stream) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::count(told_, std::pair(audience, stream)) != 0;
}

bool Finding::was_told(Audience audience) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(told_, [&](const auto& each) { return each.first == audience; });
}

bool Finding::was_told() const {
  const std::scoped_lock lock(mutex_);
  return !told_.empty();
}

std::string describe(const Findings& findings) {
  constexpr std::size_t most_listed = 16;
  std::set<std::string_view> seen;
  std::string text;
  for (const auto& finding : findings) {
    if (!seen.insert(finding->message).second || seen.size() > most_listed) continue;
    text += concat(text.empty() ? "" : "\n", finding->message);
  }
  if (seen.size() > most_listed) text += concat("\nand ", seen.size() - most_listed, " more");
  return text;
}

std::exception_ptr tell(const Findings& findings, Finding::Audience audience, StreamId stream) {
  if (findings.empty()) return nullptr;
  for (const auto& finding : findings) finding->tell(audience, stream);
  return std::make_exception_ptr(Error(ErrorCode::bad_data, describe(findings)));
}

void raise(const Findings& findings, Finding::Audience audience, StreamId stream) {
  if (const auto error = tell(findings, audience, stream)) std::rethrow_exception(error);
}

}  // namespace tenon::detail
