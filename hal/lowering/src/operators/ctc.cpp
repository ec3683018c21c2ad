// Connectionist temporal classification, in log space, with two steps for each frame and direction.
//
// A row's states are its labels with a blank before, between and after them. Frames past its length
// allow only its last state, at no cost, and there is always one such frame. So all rows take the
// same steps, and every alignment ends in that state.
#include "lowerings.hpp"
#include "tenon/hal/operators/layers.hpp"

namespace tenon::lowering {
namespace {

// A state is reached from at most this far away, so rows of states have such a margin at each end.
constexpr std::int64_t margin = 2;

// The states of a row with margins, or those `shift` places after them.
View inner(const View& padded, std::int64_t shift = 0) {
  return padded.slice(-1, margin + shift, padded.extent(-1) - 2 * margin);
}

// A bad row has no frames and no labels.
struct Rows {
  View frames, last_state;  // [B, 1]
  View classes;             // [B, states] with margins; 0 where there is no state
};

// How many entries make each row's label: [B, 1].
View count_labels(Recipe& recipe, const View& labels, const View& lengths) {
  const Extents each_row{labels.extent(0), 1};
  if (labels.extent(1) == 0) return recipe.evaluate(each_row, 0);
  const Expr place = index(1), given = lengths.unsqueeze(1);
  const View ends = recipe.evaluate(labels.shape, select(labels < 0, minimum(place, given), given));
  return folded(recipe, schemas::fold::minimum, ends, each_row);
}

Rows read_rows(Recipe& recipe) {
  const auto [log_probs, labels, input_lengths, label_lengths] = operands_of<4>(recipe);
  const std::int64_t batch = labels.extent(0), width = labels.extent(1);
  const Expr blank = integer_scalar(0), classes = number(log_probs.extent(2));
  const View fits = checked(recipe, batch, 1,
                            (input_lengths >= 0) & (input_lengths <= number(log_probs.extent(1))) &
                                (label_lengths >= 0) & (label_lengths <= number(width)),
                            TENON_BAD_LENGTH);
  const View count = count_labels(recipe, labels, label_lengths);
  const Expr used = index(1) < count;
  const View wrong = recipe.temporary(TENON_I64, count.shape);
  fold(recipe, schemas::fold::sum,
       recipe.evaluate(labels.shape, used & (equal(labels, blank) | (labels >= classes))), wrong);
  const Expr well_labelled = equal(wrong.select(1, 0), 0) & is_within(blank, classes);
  const View good =
      checked(recipe, batch, fits, equal(fits, 0) | well_labelled, TENON_BAD_LABEL).unsqueeze(1);

  Rows rows{recipe.temporary(TENON_I32, count.shape), recipe.temporary(TENON_I64, count.shape),
            recipe.evaluate({batch, 2 * width + 1 + 2 * margin}, 0)};
  recipe.assign({{rows.frames, select(good, input_lengths.unsqueeze(1), 0)},
                 {rows.last_state, select(good, cast(count, TENON_I64) * 2, 0)}});
  recipe.assign(inner(rows.classes).slice(1, 0, width + 1, 2), select(good, blank, 0));
  recipe.assign(inner(rows.classes).slice(1, 1, width, 2),
                select(index(1) * 2 < rows.last_state, labels, 0));
  return rows;
}

// Each state's log probability: [T + 1, B, states].
View emissions_of(Recipe& recipe, const View& log_probs, const Rows& rows) {
  const std::int64_t frames = log_probs.extent(1);
  const View classes = inner(rows.classes);
  View all = recipe.evaluate({frames + 1, classes.extent(0), classes.extent(1)}, 0.0);
  if (log_probs.extent(2) != 0) {
    take(recipe, log_probs.transpose(0, 1), 2, classes, all.slice(0, 0, frames));
  }
  const Expr state = index(2), heard = index(0) < rows.frames;
  const Expr allowed = select(heard, state <= rows.last_state, equal(state, rows.last_state));
  recipe.assign(all, select(allowed, select(heard, all, 0), -infinity));
  return all;
}

// Each frame has the peak of the one before it taken off, which keeps its values small and precise.
struct Paths {
  View through;  // [T + 1, B, states]: the log probability of the paths up to and with this state
  View peaks;    // [T + 1, B, 1]
};

// `direction` is 1 from the first frame and state on, and -1 from the last ones back.
Paths walk(Recipe& recipe, const View& emissions, const Rows& rows, std::int64_t direction) {
  const std::int64_t frames = emissions.extent(0), batch = emissions.extent(1);
  const View may_leap =
      recipe.evaluate(inner(rows.classes).shape,
                      not_equal(inner(rows.classes), inner(rows.classes, -2 * direction)));
  // One more frame holds the start.
  const View lattice = recipe.evaluate({frames + 1, batch, rows.classes.extent(1)}, -infinity);
  const View peaks = recipe.evaluate({frames + 1, batch, 1}, 0.0);
  const std::int64_t start = direction > 0 ? 0 : frames, first = direction > 0 ? 1 : 0;
  recipe.assign(inner(lattice.select(0, start)),
                select(equal(index(1), direction > 0 ? Expr(0) : rows.last_state), 0, -infinity));
  for (std::int64_t from = start, left = frames; left > 0; from += direction, --left) {
    const std::int64_t to = from + direction;
    const View before = lattice.select(0, from), after = inner(lattice.select(0, to));
    const Expr stay = inner(before), step = inner(before, -direction);
    const Expr leap = select(may_leap, inner(before, -2 * direction), -infinity);
    const Expr top = maximum(maximum(stay, step), maximum(leap, -largest_f32));
    const Expr reached = log(exp(stay - top) + exp(step - top) + exp(leap - top));
    const Expr base = top - maximum(peaks.select(0, from), -largest_f32);
    recipe.assign(after, base + reached + emissions.select(0, to - first));
    fold(recipe, schemas::fold::maximum, after, peaks.select(0, to));
  }
  return {inner(lattice.slice(0, first, frames)), peaks.slice(0, first, frames)};
}

// Every alignment passes through one of a frame's states, so their posterior is a softmax.
View posterior_of(Recipe& recipe, const View& emissions, const View& forward, const Rows& rows) {
  const View backward = walk(recipe, emissions, rows, -1).through;
  View scores = recipe.evaluate(emissions.shape, select(equal(emissions, -infinity), -infinity,
                                                        forward - emissions + backward));
  const View flat = scores.view({scores.extent(0) * scores.extent(1), scores.extent(2)});
  recipe.call(schemas::softmax::schema, {flat, flat});
  return scores;
}

}  // namespace

void lower_ctc_loss(Recipe& recipe) {
  const auto [log_probs, labels, input_lengths, label_lengths, row_scale, loss, grad] =
      operands_of<7>(recipe);
  const bool zero_infinity = recipe.attributes[0] != 0;
  const Rows rows = read_rows(recipe);
  const View emissions = emissions_of(recipe, log_probs, rows);
  const Paths forward = walk(recipe, emissions, rows, 1);
  // The last frame has one state, which is its peak.
  const View likelihood = folded(recipe, schemas::fold::sum, forward.peaks, {1, loss.count(), 1});
  const Expr unaligned = equal(likelihood, -infinity);
  recipe.assign(loss.view(likelihood.shape),
                zero_infinity ? select(unaligned, 0, 0 - likelihood) : 0 - likelihood);
  if (!grad || grad.count() == 0) return;

  const View posterior = posterior_of(recipe, emissions, forward.through, rows);
  const View by_frame = grad.transpose(0, 1);
  recipe.assign(grad, 0);
  put(recipe, schemas::put::add, posterior.slice(0, 0, grad.extent(1)), 2, inner(rows.classes),
      by_frame);
  Expr slope = exp(log_probs.transpose(0, 1)) - by_frame;
  if (row_scale) slope = slope * row_scale.unsqueeze(1);
  const double undefined = zero_infinity ? 0 : std::numeric_limits<double>::quiet_NaN();
  recipe.assign(by_frame, select(index(0) < rows.frames, select(unaligned, undefined, slope), 0));
}

}  // namespace tenon::lowering
