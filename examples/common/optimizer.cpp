#include "common/optimizer.hpp"

#include "tenon/training.hpp"
#include "tenon/transfer.hpp"

namespace tenon::examples {
namespace {

const std::string mean_prefix = "optimizer.mean.";
const std::string variance_prefix = "optimizer.variance.";

}  // namespace

Variable Parameters::add(const std::string& name, const Tensor& initial,
                         std::optional<RowRange> rows) {
  const Tensor own = rows ? clone(stream_, initial.slice(0, rows->begin, rows->end)) : initial;
  const Tensor master = contiguous(stream_, cast(stream_, own, DType::f32));
  Variable variable{cast(stream_, master, dtype_), Gradient(DType::f32)};
  if (!all_.emplace(name, Parameter{master, variable, rows}).second) {
    throw Error(ErrorCode::invalid_argument, "two parameters are named " + name);
  }
  return variable;
}

AdamW::AdamW(Parameters parameters, AdamWSettings settings)
    : parameters_(std::move(parameters)),
      settings_(std::move(settings)),
      stream_(parameters_.stream()),
      scales_loss_(parameters_.dtype() != DType::f32),
      learning_rate_(full(stream_, {}, 0)),
      updates_(full(stream_, {}, 0, DType::i32)),
      loss_scale_(full(stream_, {}, settings_.loss_scale)),
      streaks_(full(stream_, {2}, 0, DType::i32)) {
  for (const auto& [name, parameter] : parameters_.all()) {
    const Shape& shape = parameter.master.shape();
    moments_[name] = {full(stream_, shape, 0), full(stream_, shape, 0)};
  }
}

void AdamW::set_learning_rate(double rate) const { fill(stream_, learning_rate_, rate); }

void AdamW::set_loss_scale(double scale) const {
  fill(stream_, loss_scale_, scale);
  fill(stream_, streaks_, 0);
}

NamedTensors AdamW::take_gradients() const {
  NamedTensors gradients;
  for (const auto& [name, parameter] : parameters_.all()) {
    const Tensor gradient = parameter.variable.gradient.take();
    if (!gradient) continue;
    if (settings_.sum_over_ranks) settings_.ranks.all_reduce(stream_, gradient);
    gradients.emplace(name, gradient);
  }
  return gradients;
}

// Gives the overflow flag of all ranks.
Tensor AdamW::unscale(const NamedTensors& gradients) const {
  Tensor overflow = full(stream_, {}, 0, DType::i32);
  for (const auto& [name, gradient] : gradients) {
    ops::unscale(stream_, gradient, loss_scale_, overflow);
  }
  settings_.ranks.all_reduce(stream_, overflow, ReduceOp::max);
  ops::update_loss_scale(stream_, overflow, loss_scale_, streaks_);
  return overflow;
}

Tensor AdamW::clipping_factor(const NamedTensors& gradients) const {
  const Tensor squares = full(stream_, {}, 0);
  for (const auto& [name, gradient] : gradients) {
    // Every rank holds a parameter that is not split, and it must count once.
    if (settings_.ranks.rank() != 0 && !parameters_.all().at(name).rows) continue;
    const Tensor flat = tenon::reshape(stream_, gradient, {gradient.element_count()});
    ops::add(stream_, squares, ops::sum_of_squares(stream_, flat, 0), squares);
  }
  settings_.ranks.all_reduce(stream_, squares);
  const Tensor limit = full(stream_, {}, settings_.max_norm);
  return ops::divide(stream_, limit, ops::maximum(stream_, ops::sqrt(stream_, squares), limit));
}

void AdamW::refresh_copy(const Parameter& parameter) const {
  if (scales_loss_) copy(stream_, parameter.master, parameter.variable.value);
}

void AdamW::step() const {
  const NamedTensors gradients = take_gradients();
  const Tensor overflow = scales_loss_ ? unscale(gradients) : Tensor{};
  const Tensor factor = settings_.max_norm > 0 ? clipping_factor(gradients) : Tensor{};
  ops::add(stream_, updates_, full(stream_, {}, 1, DType::i32), updates_);
  for (const auto& [name, gradient] : gradients) {
    const Parameter& parameter = parameters_.all().at(name);
    const Moments& moments = moments_.at(name);
    ops::adamw(stream_, parameter.master, gradient, moments.mean, moments.variance, learning_rate_,
               updates_, gradient.rank() > 1 ? settings_.weight_decay : 0, settings_.beta1,
               settings_.beta2, settings_.epsilon, factor, overflow);
    refresh_copy(parameter);
  }
  if (overflow) ops::subtract(stream_, updates_, overflow, updates_);
}

Tensor AdamW::minimise(const std::function<Tensor(Tape&)>& loss) const try {
  Tape tape(stream_, true);
  Tensor value = loss(tape);
  tape.backward();
  step();
  return value;
} catch (...) {
  // The next call would add to these, and in a failed capture they never had values.
  for (const auto& [name, parameter] : parameters_.all()) parameter.variable.gradient.take();
  throw;
}

void AdamW::align_replicas() const {
  if (settings_.ranks.size() == 1) return;
  const std::map<std::string, RowRange> split = split_tensors();
  for (const auto& [name, tensor] : state()) {
    if (!split.contains(name)) settings_.ranks.broadcast(stream_, tensor);
  }
  for (const auto& [name, parameter] : parameters_.all()) refresh_copy(parameter);
}

NamedTensors AdamW::state() const {
  NamedTensors tensors{{"optimizer.updates", updates_},
                       {"optimizer.loss_scale", loss_scale_},
                       {"optimizer.streaks", streaks_}};
  for (const auto& [name, parameter] : parameters_.all()) {
    tensors.emplace(name, parameter.master);
    tensors.emplace(mean_prefix + name, moments_.at(name).mean);
    tensors.emplace(variance_prefix + name, moments_.at(name).variance);
  }
  return tensors;
}

std::map<std::string, RowRange> AdamW::split_tensors() const {
  std::map<std::string, RowRange> split;
  for (const auto& [name, parameter] : parameters_.all()) {
    if (!parameter.rows) continue;
    split[name] = split[mean_prefix + name] = split[variance_prefix + name] = *parameter.rows;
  }
  return split;
}

SaveOptions AdamW::save_options(SaveOptions options) const {
  if (settings_.ranks.size() == 1) return options;
  options.across(settings_.ranks);
  for (const auto& [name, rows] : split_tensors()) options.part(name, rows.begin, rows.total);
  return options;
}

void AdamW::restore(const Checkpoint& checkpoint) const {
  const std::map<std::string, RowRange> split = split_tensors();
  // One at a time, so that the device never holds the state twice.
  for (const auto& [name, tensor] : state()) {
    LoadOptions options;
    options.only({name});
    Shape whole = tensor.shape();
    if (const auto found = split.find(name); found != split.end()) {
      options.rows(name, found->second.begin, found->second.end);
      whole[0] = found->second.total;
    }
    if (checkpoint.shape(name) != whole) {
      throw Error(ErrorCode::bad_data, "the checkpoint's " + name + " is " +
                                           to_string(checkpoint.shape(name)) +
                                           ", but this model's is " + to_string(whole));
    }
    copy(stream_, load(stream_, checkpoint, options).at(name), tensor);
  }
  for (const auto& [name, parameter] : parameters_.all()) refresh_copy(parameter);
}

}  // namespace tenon::examples
