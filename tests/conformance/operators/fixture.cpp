#include "operators/fixture.hpp"

#include <algorithm>
#include <memory>

#include "tenon/hal/operators.hpp"
#include "tool/forms.hpp"
#include "tool/lowered.hpp"

namespace tenon::conform {
namespace {

constexpr int failures_shown = 3;  // for each check

// Shared by the checks, since a device may compile its kernels anew each time that it is opened.
std::unique_ptr<Device> device;

// For each written operand, one of the read operands that it may be, while there are any.
std::vector<std::pair<int, int>> choose_in_place(const Call& call, Inputs& in) {
  std::vector<std::pair<int, int>> chosen;
  for (int i = 0; call.schema->in_place && i < std::ssize(call.operands); ++i) {
    std::vector<int> candidates;
    for (int read = 0; call.writes(i) && read < i; ++read) {
      if (!call.writes(read) && !call.operands[read].layout &&
          call.operands[read].dtype() == call.operands[i].dtype() &&
          call.operands[read].shape() == call.operands[i].shape() &&
          std::ranges::count(chosen, read, &std::pair<int, int>::second) == 0) {
        candidates.push_back(read);
      }
    }
    if (!candidates.empty()) chosen.emplace_back(i, candidates[in.below(std::ssize(candidates))]);
  }
  return chosen;
}

Outcome run_twice(const Call& call, Launch& launch) {
  launch.upload();
  launch.queue(device->stream());
  Outcome first = launch.download();
  require_right(call, first);

  // Other leftovers in the outputs and the workspace, and an offender that is noted already.
  const tenon_bad_data earlier{.code = TENON_BAD_LENGTH, .row = 987654};
  launch.upload(Filler::numbers, earlier);
  launch.queue(device->stream());
  const Outcome second = launch.download();
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    const std::string wrong =
        mismatch(call, i, second.operands[i], {.bits = first.operands[i].all_bits()});
    if (!wrong.empty()) throw std::runtime_error("a second run gave other bits: " + wrong);
  }
  if (call.schema->checks_data &&
      (second.bad_data.code != earlier.code || second.bad_data.row != earlier.row)) {
    throw std::runtime_error("the kernel overwrote a bad-data record that held an offender");
  }
  return first;
}

void require_right_when_lowered(const Call& call, const Arrangement& arrangement,
                                const Outcome& outcome) {
  try {
    require_right(call, outcome);
  } catch (const std::runtime_error& error) {
    // This throws first if one kernel is to blame.
    Lowered(*device, {.by_reference = true, .check_steps = true}).run(call, arrangement);
    throw std::runtime_error(error.what() + std::string("\nalthough each step is right by itself"));
  }
}

}  // namespace

void Operator::TearDownTestSuite() { device.reset(); }

void Operator::SetUp() {
  if (!device) device = std::make_unique<Device>();
  if (device->kernels().size == 0 && settings.expected.empty() && !settings.lowerings) {
    GTEST_SKIP() << "there is no kernels table";
  }
}

void Operator::TearDown() {
  if (HasFailure()) {
    device.reset();  // it may be lost, and the next check should not suffer for that
  } else if (accepted_ == 0 && !IsSkipped()) {
    GTEST_SKIP() << (declined_.empty() ? "left out by --small" : declined_);
  }
}

void Operator::sweep(const Case& make) {
  if (settings.one_form) return once(make);
  for (const Placement placement :
       {Placement::offset, Placement::aligned, Placement::padded, Placement::strided,
        Placement::transposed, Placement::broadcast}) {
    trial(make, placement, Precision::f32);
  }
  probe(make);
  trial(make, Placement::contiguous, Precision::f16);
  trial(make, Placement::contiguous, Precision::mixed);
  trial(make, Placement::broadcast, Precision::mixed);
  trial(make, Placement::contiguous, Precision::f32, true);
  trial(make, Placement::contiguous, Precision::bf16, true);
  trial(make, Placement::strided, Precision::f16, true);
}

void Operator::probe(const Case& make) {
  if (!settings.one_form) {
    trial(make, Placement::contiguous, Precision::f32);
    trial(make, Placement::contiguous, Precision::bf16);
  }
  once(make);
}

void Operator::once(const Case& make) { trial(make, Placement::mixed, Precision::mixed); }

void Operator::probe_f64(const Case& make) {
  if (!settings.one_form) trial(make, Placement::contiguous, Precision::f64);
  trial(make, Placement::mixed, Precision::f64);
}

void Operator::probe_large(const Case& make) {
  if (!settings.small) probe(make);
}

void Operator::trial(const Case& make, Placement placement, Precision precision, bool in_place) {
  if (failures_ >= failures_shown) return;
  Inputs inputs(++trials_, precision, placement == Placement::broadcast);
  const Call call = make(inputs);
  Arrangement arrangement{.placement = placement, .seed = trials_};
  if (in_place) arrangement.in_place = choose_in_place(call, inputs);
  if (!in_place || !arrangement.in_place.empty()) verify(call, arrangement);
}

std::optional<Outcome> Operator::verify(const Call& given, const Arrangement& arrangement) {
  if (const std::string fault = fault_in(given); !fault.empty()) {
    throw std::logic_error("the check's call is not valid: " + fault + ", in " + describe(given));
  }
  if (!writes_anything(given)) return std::nullopt;
  const Call call = lowest_version(given);
  if (!settings.lowerings) {
    Offer offer(call, arrangement);
    try {
      if (offer.make(*device)) {
        ++accepted_;
        count_call(*call.schema, Route::native);
        return run_twice(offer.call, *offer.launch);
      }
    } catch (const std::runtime_error& error) {
      drain(device->stream());
      fail(error.what(), "", offer.call, offer.arrangement);
      return std::nullopt;
    }
    decline(call, arrangement, offer.launch->declined());
  }
  try {
    return verify_lowered(call, arrangement);
  } catch (const std::runtime_error& error) {
    count_call(*call.schema, Route::lowered);
    fail(error.what(), "the lowering of ", call, arrangement);
    return std::nullopt;
  }
}

std::optional<Outcome> Operator::verify_lowered(const Call& call, const Arrangement& arrangement) {
  Lowered lowered(*device, {.by_reference = settings.lowerings});
  std::optional<Outcome> outcome = lowered.run(call, arrangement);
  if (outcome) {
    ++accepted_;
    require_right_when_lowered(call, arrangement, *outcome);
  }
  const bool on_device = outcome && lowered.declined().empty();
  if (settings.lowerings && !outcome && hal::is_general(call.schema->name)) {
    declined_ = "a general operator needs no lowering";
    return std::nullopt;
  }
  if (settings.lowerings && !on_device) {
    decline(call, arrangement, outcome ? lowered.declined() : "it has no lowering");
  }
  count_call(*call.schema, on_device ? Route::lowered : Route::declined);
  return outcome;
}

void Operator::decline(const Call& call, const Arrangement& arrangement,
                       const std::string& reason) {
  declined_ = reason;
  const auto covers = [&](const Expectation& expectation) { return expectation.covers(call); };
  if (std::ranges::any_of(settings.expected, covers)) {
    fail("a call that --expect names was declined: " + reason, "", call, arrangement);
  }
}

void Operator::fail(const std::string& what, const char* part, const Call& call,
                    const Arrangement& arrangement) {
  if (failures_++ >= failures_shown) return;
  ADD_FAILURE() << what << "\nin " << part << describe(call) << layout_text(call, arrangement);
}

void Operator::expect_gradient(const char* name, const Array& gradient, Array& input,
                               const std::function<double()>& loss) {
  constexpr double step = 0x1p-17;
  for (Index i = 0; i < input.size(); ++i) {
    input.nudge(i, step);
    const double above = loss();
    input.nudge(i, -2 * step);
    const double slope = (above - loss()) / (2 * step);
    input.nudge(i, step);
    ASSERT_NEAR(gradient[i], slope, 1e-4 * (1 + std::abs(slope)))
        << name << position(input.shape(), i) << " against finite differences";
  }
}

double dot(const std::vector<double>& values, const Array& weights) {
  double sum = 0;
  for (Index i = 0; i < weights.size(); ++i) sum += values[i] * weights[i];
  return sum;
}

}  // namespace tenon::conform
