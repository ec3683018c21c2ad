#include "common/step_loop.hpp"

#include <cmath>
#include <cstdio>
#include <deque>

#include "common/interruption.hpp"
#include "common/text.hpp"
#include "tenon/checkpoint.hpp"
#include "tenon/error.hpp"
#include "tenon/progress_line.hpp"
#include "tenon/trace.hpp"

namespace tenon::examples {
namespace {

class Losses {
 public:
  explicit Losses(const StepLoop& loop)
      : loop_(loop), progress_(loop.label, loop.ranks.rank() == 0) {}

  void add(Tensor download) { unread_.push_back(std::move(download)); }

  void read_all_but(std::size_t newest) {
    const trace::Span span("read loss");
    for (; unread_.size() > newest; unread_.pop_front()) {
      const std::int64_t step = loop_.first_step + std::ssize(values_);
      const double loss = values_.emplace_back(unread_.front().read<float>()[0]);
      trace::counter("loss", loss);
      if (!std::isfinite(loss)) {
        throw Error(ErrorCode::bad_data, "the loss is not finite at step " + std::to_string(step) +
                                             ". Try a lower --learning-rate");
      }
      show(step, loss);
    }
  }

  std::vector<double> values() && { return std::move(values_); }

 private:
  void show(std::int64_t step, double loss) {
    if (loop_.ranks.rank() == 0 && loop_.steps_per_line != 0 &&
        (step == loop_.first_step || step % loop_.steps_per_line == 0 || step == loop_.last_step)) {
      progress_.erase();
      std::printf("step %6ld  loss %.4f\n", step, loss);
      std::fflush(stdout);
    }
    progress_.update(step, loop_.last_step, "step " + std::to_string(step));
  }

  const StepLoop& loop_;
  ProgressLine progress_;
  std::deque<Tensor> unread_;
  std::vector<double> values_;
};

// A signal reaches the ranks at different steps, or only some of them, and a save needs them all.
int signal_of_any_rank(const Communicator& ranks, int own) {
  for (const std::string& signal : ranks.exchange(own == 0 ? "" : std::to_string(own))) {
    if (!signal.empty()) return std::stoi(signal);
  }
  return 0;
}

StepsTaken take_steps(const StepLoop& loop, const std::function<int()>& stop_signal) {
  Losses losses(loop);
  int signal = 0;
  for (std::int64_t step = loop.first_step; step <= loop.last_step && signal == 0; ++step) {
    trace::mark_step();
    losses.add(loop.take_step(step));
    if (loop.save) signal = signal_of_any_rank(loop.ranks, stop_signal());
    const bool last = step == loop.last_step || signal != 0;
    const bool saves = loop.save && (last || step % loop.checkpoint_every == 0);
    // Reading all before a save keeps a run that has diverged from replacing good checkpoints.
    losses.read_all_but(last || saves ? 0 : loop.steps_in_flight);
    if (saves) {
      const trace::Span span("checkpoint");
      loop.save(step);
    }
  }
  return {std::move(losses).values(), signal};
}

}  // namespace

StepsTaken run_steps(const StepLoop& loop, const std::function<int()>& stop_signal) {
  StepsTaken taken;
  try {
    taken = take_steps(loop, stop_signal);
  } catch (...) {
    try {
      wait_for_saves();
    } catch (const std::exception& error) {
      std::fprintf(stderr, "A save has failed too: %s\n", printable(error.what()).c_str());
    }
    throw;
  }
  if (!loop.save) return taken;
  wait_for_saves();
  // One may have come during the last save.
  if (taken.signal == 0) taken.signal = signal_of_any_rank(loop.ranks, stop_signal());
  if (taken.signal != 0 && loop.ranks.rank() == 0) {
    std::fprintf(stderr, "Interrupted; step %ld is saved, and the same command goes on from it\n",
                 loop.first_step - 1 + std::ssize(taken.losses));
  }
  return taken;
}

StepsTaken run_steps(const StepLoop& loop) {
  if (!loop.save) return run_steps(loop, [] { return 0; });
  // Ranks keep quiet, since mpirun also signals them when one has failed and nothing can be saved.
  const Interruption interruption(/*announce=*/loop.ranks.size() == 1);
  return run_steps(loop, [&] { return interruption.signal(); });
}

}  // namespace tenon::examples
