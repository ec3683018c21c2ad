// One slot's checks: those that are pending, and those that found something. Under the device's
// lock. A check that is in neither list met no bad data.
#pragma once

#include <boost/circular_buffer.hpp>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "runtime/bad_data/check_site.hpp"
#include "runtime/bad_data/findings.hpp"
#include "runtime/bad_data/taint.hpp"
#include "tenon/hal/kernels.h"

namespace tenon::detail {

class Ledger {
 public:
  struct Entry {
    std::shared_ptr<Finding> finding;
    bool hidden;  // it came up in work of the core's own, which passes it on
  };

  // The findings of all of a device's ledgers, which share a limit.
  class History {
   public:
    void add(Ledger& ledger, CheckNumber number);

   private:
    std::vector<std::pair<Ledger*, CheckNumber>> found_;  // oldest first
    std::size_t size_after_sweep_ = 0;
  };

  // For the slot's next stream, whose name in errors is `stream`. The findings stay.
  void start_anew(std::string stream);

  // A check of the command with that tick.
  CheckNumber add(const CheckSite& site, Tick tick);
  // Says where the results of the newest `count` checks will be.
  void expect(std::size_t count, const tenon_bad_data* results) noexcept;
  // Reads the results of the commands up to `done`.
  void resolve(Tick done, History& history);
  // Gives a number here to what another device has found.
  CheckNumber adopt(std::shared_ptr<Finding> finding, History& history);

  // Appends what is left of the run without the findings that do not matter, and without the clean
  // checks that no finding comes before. After a great many findings, it keeps the rest unseen.
  template <typename Matters>
  void keep_open(const Taint::Run& run, const Matters& matters, Taint& kept) const {
    constexpr int most_seen = 64;
    const CheckNumber end = std::clamp(pending_.empty() ? run.last + 1 : pending_.front().number,
                                       run.first, run.last + 1);
    CheckNumber open = 0;  // where the part that is being kept starts
    auto each = found_.lower_bound(run.first);
    for (int seen = 0; each != found_.end() && each->first < end && seen < most_seen;
         ++each, ++seen) {
      if (matters(*each->second.finding)) {
        if (open == 0) open = each->first;
      } else if (open != 0) {
        kept.append({run.slot, std::exchange(open, 0), each->first - 1});
      }
    }
    if (open == 0) open = each != found_.end() ? std::min(each->first, end) : end;
    if (open <= run.last) kept.append({run.slot, open, run.last});
  }

  bool is_clean() const noexcept { return pending_.empty() && found_.empty(); }
  const std::map<CheckNumber, Entry>& found() const noexcept { return found_; }

  std::string stream_text;  // "stream 'compute' of cpu:0"
  bool hidden = false;

  // What the present stream's commands have checked or read: before its newest callback, for that
  // callback, and since.
  Taint earlier;
  Taint of_callback;
  Taint recent;
  Tick callback_tick = 0;
  Taint overwritten;  // by the newest command, which may yet fail

 private:
  struct Check {
    CheckNumber number;
    Tick tick;
    const tenon_bad_data* result;  // null if it was never launched
    CheckSite site;
  };

  void keep(CheckNumber number, std::shared_ptr<Finding> finding, History& history);

  CheckNumber count_ = 0;
  boost::circular_buffer<Check> pending_;  // oldest first
  std::map<CheckNumber, Entry> found_;
};

}  // namespace tenon::detail
