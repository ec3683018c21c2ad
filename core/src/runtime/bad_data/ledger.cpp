#include "runtime/bad_data/ledger.hpp"

#include <algorithm>

#include "support/fail.hpp"

namespace tenon::detail {
namespace {

// Of the findings that the program has been given, the newest stay, for other streams that read
// the same values. One that it has not been given is never dropped.
constexpr std::size_t most_told = 1024;

std::string_view kind_of(std::int32_t code) {
  switch (code) {
    case TENON_BAD_INDEX:
      return "an index out of range";
    case TENON_BAD_LABEL:
      return "a label out of range";
    case TENON_BAD_LENGTH:
      return "a length out of range";
    default:
      return "bad data";
  }
}

std::string message_for(const CheckSite& site, const tenon_bad_data& result,
                        std::string_view stream) {
  std::string valid(site.valid_data);
  for (const std::int64_t limit : site.limits) {
    if (const auto at = valid.find("{}"); at != std::string::npos) {
      valid.replace(at, 2, std::to_string(limit));
    }
  }
  return concat(site.call, " met ", kind_of(site.code != 0 ? site.code : result.code), " in row ",
                site.first_row + result.row, " and skipped it, ",
                site.span_depth == 0 ? "" : concat("in span '", site.span.data(), "' "), "on ",
                stream, ": ", valid);
}

}  // namespace

void Ledger::start_anew(std::string stream) {
  stream_text = std::move(stream);
  hidden = false;
  earlier.clear();
  of_callback.clear();
  recent.clear();
}

CheckNumber Ledger::add(const CheckSite& site, Tick tick) {
  if (pending_.full()) pending_.set_capacity(2 * pending_.size() + 16);
  pending_.push_back({++count_, tick, nullptr, site});
  if (site.span_depth == 0) pending_.back().site.note_span();
  return count_;
}

void Ledger::expect(std::size_t count, const tenon_bad_data* results) noexcept {
  for (std::size_t i = 0; i < count; ++i)
    pending_[pending_.size() - count + i].result = results + i;
}

void Ledger::resolve(Tick done, History& history) {
  for (; !pending_.empty() && pending_.front().tick <= done; pending_.pop_front()) {
    const Check& check = pending_.front();
    if (check.result == nullptr || check.result->code == 0) continue;
    keep(check.number,
         std::make_shared<Finding>(message_for(check.site, *check.result, stream_text)), history);
  }
}

CheckNumber Ledger::adopt(std::shared_ptr<Finding> finding, History& history) {
  keep(++count_, std::move(finding), history);
  return count_;
}

void Ledger::keep(CheckNumber number, std::shared_ptr<Finding> finding, History& history) {
  if (found_.emplace(number, Entry{std::move(finding), hidden}).second) history.add(*this, number);
}

void Ledger::History::add(Ledger& ledger, CheckNumber number) {
  found_.emplace_back(&ledger, number);
  if (found_.size() < 2 * std::max(size_after_sweep_, most_told)) return;
  const auto forget_if_told = [](const auto& each) {
    auto& entries = each.first->found_;
    return entries.at(each.second).finding->was_told() && entries.erase(each.second) != 0;
  };
  const auto newest = found_.end() - most_told;
  found_.erase(std::remove_if(found_.begin(), newest, forget_if_told), newest);
  size_after_sweep_ = found_.size();
}

}  // namespace tenon::detail
