#include "runtime/bad_data/tracking.hpp"

#include <set>

namespace tenon::detail {
namespace {

using enum Finding::Audience;

constexpr std::size_t most_untrimmed = 16;

bool is_unthrown(const Finding& finding) {
  return !finding.was_told(stream) && !finding.was_told(device);
}

bool is_news(const Finding& finding, StreamId id) {
  return !finding.was_told(stream, id) && !finding.was_told(device);
}

}  // namespace

template <typename Matters>
void Tracking::trim(Taint& taint, const Matters& matters) const {
  trimmed_.clear();
  for (const Taint::Run& run : taint.runs()) {
    timeline_.stream(run.slot).ledger.keep_open(run, matters, trimmed_);
  }
  taint = trimmed_;
}

void Tracking::pass_on_slowly(StreamState& own, const Command& command) {
  maybe_tainted_ = true;
  own.ledger.overwritten.clear();
  const CheckSite* check = command.checks.data();
  if (command.steps.empty()) {
    return pass_on(own, {command.uses, command.copies, !command.checks.empty()}, check);
  }
  const auto is_clean = [](const auto& each) { return each->ledger.is_clean(); };
  if (command.checks.empty() && std::ranges::all_of(timeline_.streams(), is_clean)) return;
  for (const Step& step : command.steps) {
    pass_on(own, step, check);
    if (step.checks) ++check;
  }
}

void Tracking::pass_on(StreamState& own, const Step& step, const CheckSite* check) {
  const auto matters = [&](const Finding& finding) {
    return step.copies ? !finding.was_told(stream, own.trace.id) : !finding.was_told(stream);
  };
  passing_.clear();
  for (const Use& use : step.uses) {
    if (use.reads) passing_.add(use.memory->taint());
  }
  if (!passing_.empty()) trim(passing_, matters);
  if (step.checks) {
    const CheckNumber number = own.ledger.add(*check, own.last);
    passing_.add({own.slot, number, number});
  }
  own.ledger.recent.add(passing_);
  if (own.ledger.recent.runs().size() > most_untrimmed) trim_news(own, own.ledger.recent);
  for (const Use& use : step.uses) {
    Taint& taint = use.memory->taint();
    if (!use.writes) continue;
    if ((use.whole && use.memory->spans_taint()) || taint.empty()) {
      if (!use.reads && !taint.empty()) {
        trim(taint, matters);
        own.ledger.overwritten.add(taint);
      }
      taint = passing_;
    } else {
      trim(taint, matters);
      taint.add(passing_);
    }
  }
}

Findings Tracking::findings_in(const Taint& taint) const {
  Findings findings;
  for (const Taint::Run& run : taint.runs()) {
    const auto& found = timeline_.stream(run.slot).ledger.found();
    for (auto each = found.lower_bound(run.first); each != found.end() && each->first <= run.last;
         ++each) {
      findings.push_back(each->second.finding);
    }
  }
  return findings;
}

Taint Tracking::adopt(StreamState& own, const Findings& findings) {
  std::set<const Finding*> seen;
  Taint taint;
  for (const auto& finding : findings) {
    if (!seen.insert(finding.get()).second) continue;
    maybe_tainted_ = true;
    const CheckNumber number = own.ledger.adopt(finding, timeline_.history());
    taint.add({own.slot, number, number});
  }
  return taint;
}

void Tracking::forgive(Taint& taint) const { trim(taint, is_unthrown); }

void Tracking::take_back(StreamState& own, const Command& command) const {
  for (const Use& use : command.uses) {
    if (use.writes && maybe_tainted_) use.memory->taint().add(own.ledger.overwritten);
  }
}

void Tracking::trim_news(const StreamState& own, Taint& taint) const {
  trim(taint, [&](const Finding& finding) { return is_news(finding, own.trace.id); });
}

Taint Tracking::met_by(StreamState& own) const {
  trim_news(own, own.ledger.earlier);
  trim_news(own, own.ledger.recent);
  Taint all = own.ledger.earlier;
  all.add(own.ledger.recent);
  return all;
}

Findings Tracking::news_for(StreamId id, const Taint& taint) const {
  Findings findings = findings_in(taint);
  std::erase_if(findings, [&](const auto& finding) { return !is_news(*finding, id); });
  return findings;
}

Taint Tracking::for_callback(StreamState& own) const {
  Ledger& ledger = own.ledger;
  if (std::exchange(ledger.callback_tick, own.last) != own.last) ledger.of_callback.clear();
  ledger.of_callback.add(ledger.recent);
  ledger.earlier.add(ledger.recent);
  ledger.recent.clear();
  trim_news(own, ledger.earlier);
  trim(ledger.of_callback, [&](const Finding& finding) {
    return is_news(finding, own.trace.id) && !finding.was_told(callbacks, own.trace.id);
  });
  return ledger.of_callback;
}

template <typename Wanted>
Findings Tracking::find_all(const Wanted& wanted) const {
  Findings findings;
  for (const auto& each : timeline_.streams()) {
    for (const auto& [number, entry] : each->ledger.found()) {
      if (!entry.hidden && wanted(*entry.finding)) findings.push_back(entry.finding);
    }
  }
  return findings;
}

Findings Tracking::unthrown() const { return find_all(is_unthrown); }

std::string Tracking::untold() const {
  const Findings findings = find_all([](const Finding& each) { return !each.was_told(); });
  return findings.empty() ? "" : "no one took the values of these calls: " + describe(findings);
}

}  // namespace tenon::detail
