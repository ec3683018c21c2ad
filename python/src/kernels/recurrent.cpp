// The cells of LSTM and GRU, which PyTorch expects of every accelerator and lacks on the CPU.
#include "dispatch/registry.hpp"

namespace torch_tenon {
namespace {

using namespace tenon::expr;
using T = const Tensor&;

// The last axis of a tensor, in parts of the hidden state's width.
class Gates {
 public:
  Gates(T all, int64_t width, T bias = {}) : all_(view(all)), bias_(view(bias)), width_(width) {}

  View part(int64_t gate) const { return cut(all_, gate); }
  Expr operator[](int64_t gate) const {
    return bias_ ? wide(part(gate)) + cut(bias_, gate) : wide(part(gate));
  }

 private:
  View cut(const View& whole, int64_t gate) const {
    return whole.slice(-1, gate * width_, (gate + 1) * width_);
  }

  View all_, bias_;
  int64_t width_;
};

Tensor new_gates(T state, int64_t count) {
  return new_tensor({state.size(0), count * state.size(1)}, state.scalar_type());
}

Tensor bias_gradient(T grad, bool has_bias) { return has_bias ? grad.sum(0) : Tensor(); }

Triple lstm(T from_input, T from_hidden, T cell, T input_bias, T hidden_bias) {
  const int64_t width = cell.size(1);
  const Gates x(from_input, width, input_bias), h(from_hidden, width, hidden_bias);
  const Tensor kept = new_gates(cell, 4), new_hidden = new_gates(cell, 1),
               new_cell = new_gates(cell, 1);
  const Gates gates(kept, width);
  for (int gate = 0; gate < 4; ++gate) {
    const Expr sum = x[gate] + h[gate];
    ops::map(stream(), gate == 2 ? tanh(sum) : sigmoid(sum), gates.part(gate));
  }
  const Expr next = gates[1] * view(cell) + gates[0] * gates[2];
  ops::map(stream(), {{view(new_cell), next}, {view(new_hidden), gates[3] * tanh(next)}});
  return {new_hidden, new_cell, kept};
}

Triple lstm_backward(T grad_hidden, T grad_cell, T cell, T new_cell, T kept, bool has_bias) {
  if (!grad_hidden.defined() && !grad_cell.defined()) return {};
  const Gates gates(kept, cell.size(1));
  const Expr input = gates[0], forget = gates[1], candidate = gates[2], output = gates[3];
  const Expr by_hidden = grad_hidden.defined() ? wide(view(grad_hidden)) : Expr(0.0);
  const Expr squashed = tanh(wide(view(new_cell)));
  Expr total = by_hidden * output * (1 - squashed * squashed);
  if (grad_cell.defined()) total = total + view(grad_cell);
  const Tensor grad_gates = new_gates(cell, 4), grad_old = new_gates(cell, 1);
  const Gates grads(grad_gates, cell.size(1));
  ops::map(stream(), {{grads.part(0), total * candidate * input * (1 - input)},
                      {grads.part(1), total * view(cell) * forget * (1 - forget)},
                      {grads.part(2), total * input * (1 - candidate * candidate)},
                      {grads.part(3), by_hidden * squashed * output * (1 - output)},
                      {view(grad_old), total * forget}});
  return {grad_gates, grad_old, bias_gradient(grad_gates, has_bias)};
}

Pair gru(T from_input, T from_hidden, T hidden, T input_bias, T hidden_bias) {
  const int64_t width = hidden.size(1);
  const Gates x(from_input, width, input_bias), h(from_hidden, width, hidden_bias);
  const Tensor kept = new_gates(hidden, 5), new_hidden = new_gates(hidden, 1);
  const Gates gates(kept, width);
  for (int gate = 0; gate < 2; ++gate)
    ops::map(stream(), sigmoid(x[gate] + h[gate]), gates.part(gate));
  const Expr old = wide(view(hidden)), candidate = tanh(x[2] + gates[0] * h[2]);
  ops::map(stream(), {{gates.part(2), candidate},
                      {gates.part(3), old},
                      {gates.part(4), h[2]},
                      {view(new_hidden), candidate + gates[1] * (old - candidate)}});
  return {new_hidden, kept};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> gru_backward(T grad, T kept, bool has_bias) {
  const int64_t width = grad.size(1);
  const Gates gates(kept, width);
  const Expr g = wide(view(grad)), reset = gates[0], update = gates[1], candidate = gates[2];
  const Expr by_candidate = g * (1 - update) * (1 - candidate * candidate);
  const Expr by_reset = by_candidate * gates[4] * reset * (1 - reset);
  const Expr by_update = g * (gates[3] - candidate) * update * (1 - update);
  const Tensor grad_input = new_gates(grad, 3), grad_hidden = new_gates(grad, 3),
               grad_old = new_gates(grad, 1);
  const Gates x(grad_input, width), h(grad_hidden, width);
  ops::map(stream(), {{x.part(0), by_reset},
                      {x.part(1), by_update},
                      {x.part(2), by_candidate},
                      {view(grad_old), g * update}});
  ops::map(stream(), {{h.part(0), x[0]}, {h.part(1), x[1]}, {h.part(2), x[2] * reset}});
  return {grad_input, grad_hidden, grad_old, bias_gradient(grad_input, has_bias),
          bias_gradient(grad_hidden, has_bias)};
}

KERNELS {
  define("_thnn_fused_lstm_cell", lstm);
  define("_thnn_fused_lstm_cell_backward_impl", lstm_backward);
  define("_thnn_fused_gru_cell", gru);
  define("_thnn_fused_gru_cell_backward", gru_backward);
}

}  // namespace
}  // namespace torch_tenon
