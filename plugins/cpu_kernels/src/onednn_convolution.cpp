#include <string_view>
#include <vector>

#include "convolution.hpp"
#include "onednn.hpp"
#include "onednn_matmul.hpp"

namespace tenon::cpu {
namespace {

using Layout = dnnl::memory::desc;
using Numbers = dnnl::memory::dims;
constexpr auto f32 = dnnl::memory::data_type::f32;

// oneDNN's best code is for two axes of positions, so it hears of the first only if that matters.
bool is_flat(const Convolution& c) {
  return c.x.shape[2] == 1 && c.out.shape[2] == 1 && c.weight.shape[2] == 1 && c.padding[0] == 0;
}

// A shape or strides as oneDNN has them. Unless `outer` is 0, the first axis becomes two.
Numbers arrange(const Box::Numbers& numbers, bool flat, Index outer, Index inner) {
  Numbers all(numbers.begin(), numbers.end());
  if (flat) all.erase(all.begin() + 2);
  if (outer == 0) return all;
  all[0] = inner;
  all.insert(all.begin(), outer);
  return all;
}

Numbers shape_of(const Box& box, bool flat, Index groups = 1) {
  return arrange(box.shape, flat, groups > 1 ? groups : 0, box.shape[0] / groups);
}

Layout layout_of(const Box& box, bool flat, Index groups) {
  const Index group_stride = groups > 1 ? box.shape[0] / groups * box.strides[0] : 0;
  return {shape_of(box, flat, groups), f32,
          arrange(box.strides, flat, group_stride, box.strides[0])};
}

// One operand: as it is given, as the primitive wants it, and the copy from or to that.
struct Side {
  int role = 0;
  Layout given, wanted;
  onednn::Primitive reorder;

  Side() = default;
  Side(int as, const Layout& has, const Layout& wants, bool written)
      : role(as), given(has), wanted(wants) {
    if (given == wanted) return;
    reorder = onednn::Primitive(
        dnnl::reorder::primitive_desc(onednn::engine(), written ? wanted : given, onednn::engine(),
                                      written ? given : wanted, onednn::attributes()));
  }

  Index floats() const { return static_cast<Index>(wanted.get_size() / sizeof(float)); }
  void* place(const Box& box, Scratch& scratch) const {
    return reorder ? scratch.take(floats()) : static_cast<void*>(box.data);
  }
  void read(const Box& box, void* place) const {
    if (reorder) reorder({{DNNL_ARG_FROM, given, box.data}, {DNNL_ARG_TO, wanted, place}});
  }
  void write(void* place, const Box& box) const {
    if (reorder) reorder({{DNNL_ARG_FROM, wanted, place}, {DNNL_ARG_TO, given, box.data}});
  }
};

struct Plan {
  onednn::Primitive primitive;
  Side x, weight, out;
  Layout bias;

  explicit Plan(const Convolution& c) {
    using Tag = dnnl::memory::format_tag;
    const bool flat = is_flat(c);
    Numbers stride, gaps, before, after;
    for (int axis = flat ? 1 : 0; axis < 3; ++axis) {
      // With one window it may be any size, which oneDNN's 32-bit offsets could not hold.
      stride.push_back(std::min(c.stride[axis], c.x.shape[2 + axis] + c.padding[axis]));
      gaps.push_back(c.dilation[axis] - 1);
      before.push_back(c.padding[axis]);
      after.push_back(c.padding_after(axis));
    }
    // A depthwise convolution does too little arithmetic to pay for blocked copies of the images.
    const bool keeps_order = c.weight.shape[1] == 1 && c.groups == c.out.shape[1] && flat &&
                             c.pass != Pass::backward_weight && c.out.channels_last();
    const Tag order = keeps_order ? Tag::nhwc : Tag::any;
    const Layout any_x(shape_of(c.x, flat), f32, order), any_out(shape_of(c.out, flat), f32, order);
    const Layout any_weight(shape_of(c.weight, flat, c.groups), f32, Tag::any);
    if (c.bias != nullptr) bias = Layout({c.out.shape[1]}, f32, Tag::a);

    const auto attributes = onednn::attributes();
    const auto direct = dnnl::algorithm::convolution_direct;
    const auto forward = onednn::describe<dnnl::convolution_forward>(
        attributes, std::tuple{},
        c.pass == Pass::forward ? dnnl::prop_kind::forward_inference
                                : dnnl::prop_kind::forward_training,
        direct, any_x, any_weight, bias, any_out, stride, gaps, before, after);
    if (!forward) return;
    const auto adopt = [&](const dnnl::primitive_desc_base& descriptor, int x_role, int weight_role,
                           int out_role) {
      if (!descriptor || std::string_view(descriptor.impl_info_str()).starts_with("ref")) return;
      const auto side = [&](int role, const Box& box, Index groups, Pass writer) {
        return Side(role, layout_of(box, flat, groups),
                    descriptor.query_md(dnnl::query::exec_arg_md, role), c.pass == writer);
      };
      x = side(x_role, c.x, 1, Pass::backward_input);
      weight = side(weight_role, c.weight, c.groups, Pass::backward_weight);
      out = side(out_role, c.out, 1, Pass::forward);
      primitive = onednn::Primitive(descriptor);
    };
    const auto backward = [&]<typename Kind>(const Kind&) {
      return onednn::describe<Kind>(attributes, std::tuple{forward}, direct, any_x, any_weight,
                                    any_out, stride, gaps, before, after);
    };
    switch (c.pass) {
      case Pass::forward:
        adopt(forward, DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST);
        break;
      case Pass::backward_input:
        adopt(backward(dnnl::convolution_backward_data()), DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS,
              DNNL_ARG_DIFF_DST);
        break;
      case Pass::backward_weight:
        adopt(backward(dnnl::convolution_backward_weights()), DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS,
              DNNL_ARG_DIFF_DST);
    }
  }
};

}  // namespace

// Layouts are plain descriptions, which may outlive oneDNN's statics.
struct OnednnConvolver::Arranged {
  Layout layout;
};

void prepare_onednn_convolution() {
  prepare_onednn_matmul();  // some convolutions use its code
  const auto use = [] {
    const Box box{nullptr, TENON_F32, {1, 16, 1, 4, 4}, {256, 16, 16, 4, 1}};
    const Box weight{nullptr, TENON_F32, {16, 16, 1, 3, 3}, {144, 9, 9, 3, 1}};
    for (const Pass pass : {Pass::forward, Pass::backward_input, Pass::backward_weight}) {
      const Plan plan({pass, box, weight, box, nullptr, 1, {1, 1, 1}, {1, 1, 1}, {0, 1, 1}});
    }
  };
  [[maybe_unused]] static const bool prepared = (onednn::start(use), true);
}

// There is room for the padding of blocked layouts. Weights that need more are arranged each time.
OnednnConvolver::OnednnConvolver(Index weights, Scratch& scratch)
    : capacity_(weights + std::min<Index>(3 * weights, 1 << 18)),
      weights_(scratch.take(capacity_)) {}

OnednnConvolver::~OnednnConvolver() = default;

void OnednnConvolver::run(const Convolution& c, const void* shared) {
  const Plan& plan = *static_cast<const Plan*>(shared);
  Scratch scratch;
  const bool keeps = plan.weight.reorder && plan.weight.floats() <= capacity_;
  void* const weight = keeps ? weights_ : plan.weight.place(c.weight, scratch);
  void* const x = plan.x.place(c.x, scratch);
  void* const out = plan.out.place(c.out, scratch);
  if (c.pass != Pass::backward_weight &&
      (!keeps || !arranged_ || arranged_->layout != plan.weight.wanted)) {
    plan.weight.read(c.weight, weight);
    if (keeps) arranged_ = std::make_unique<Arranged>(Arranged{plan.weight.wanted});
  }
  if (c.pass != Pass::backward_input) plan.x.read(c.x, x);
  if (c.pass != Pass::forward) plan.out.read(c.out, out);
  plan.primitive({{plan.x.role, plan.x.wanted, x},
                  {plan.weight.role, plan.weight.wanted, weight},
                  {plan.out.role, plan.out.wanted, out},
                  {DNNL_ARG_BIAS, plan.bias, c.bias}});
  if (c.pass == Pass::forward) plan.out.write(out, c.out);
  if (c.pass == Pass::backward_input) plan.x.write(x, c.x);
  if (c.pass == Pass::backward_weight) plan.weight.write(weight, c.weight);
}

bool OnednnConvolver::operator()(const Convolution& c) {
  std::vector<Index> key{static_cast<Index>(c.pass), c.groups, c.bias != nullptr ? 1 : 0};
  for (const Box* box : {&c.x, &c.weight, &c.out}) {
    for (const Box::Numbers& some : {box->shape, box->strides}) {
      key.insert(key.end(), some.begin(), some.end());
    }
  }
  for (const Convolution::Numbers& some : {c.stride, c.dilation, c.padding}) {
    key.insert(key.end(), some.begin(), some.end());
  }
  bool done = false;
  onednn::visit([&] {
    const auto plan = onednn::cached(key, [&] { return Plan(c); });
    done = plan && plan->primitive;
    if (done) run(c, plan.get());
  });
  return done;
}

}  // namespace tenon::cpu
