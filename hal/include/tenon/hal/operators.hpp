// The standard operators. One schema each drives validation, ordering, fallback, conformance and
// the reference page.
#pragma once

#include "tenon/hal/operators/arithmetic.hpp"
#include "tenon/hal/operators/attention.hpp"
#include "tenon/hal/operators/convolution.hpp"
#include "tenon/hal/operators/data.hpp"
#include "tenon/hal/operators/fold.hpp"
#include "tenon/hal/operators/indexing.hpp"
#include "tenon/hal/operators/layers.hpp"
#include "tenon/hal/operators/map.hpp"
#include "tenon/hal/operators/matmul.hpp"
#include "tenon/hal/operators/ordering.hpp"
#include "tenon/hal/operators/training.hpp"

namespace tenon::hal {

// Every version of each. The general ones come first.
inline constexpr const Schema* standard_operators[]{
    &operators::copy::schema,
    &operators::map::schema,
    &operators::fold::schema,
    &operators::take::schema,
    &operators::put::schema,
    &operators::sort::schema,
    &operators::scan::schema,
    &operators::matmul::schema,
    &operators::matmul::v2::schema,
    &operators::fill::schema,
    &operators::gather::schema,
    &operators::scatter::schema,
    &operators::random::schema,
    &operators::sample::schema,
    &operators::binary::schema,
    &operators::select::schema,
    &operators::unary::schema,
    &operators::reduce::schema,
    &operators::argmax::schema,
    &operators::conv1d::schema,
    &operators::convolution::schema,
    &operators::convolution_backward_input::schema,
    &operators::convolution_backward_weight::schema,
    &operators::layer_norm::schema,
    &operators::rms_norm::schema,
    &operators::group_norm::schema,
    &operators::softmax::schema,
    &operators::attention::schema,
    &operators::attention::v2::schema,
    &operators::rope::schema,
    &operators::gelu_backward::schema,
    &operators::layer_norm_backward::schema,
    &operators::attention_backward::schema,
    &operators::attention_backward::v2::schema,
    &operators::cross_entropy_rows::schema,
    &operators::cross_entropy_backward::schema,
    &operators::ctc_loss::schema,
    &operators::adamw::schema,
    &operators::unscale::schema,
    &operators::update_loss_scale::schema,
};

// That version of the standard operator with that name, or nullptr.
constexpr const Schema* find_schema(std::string_view name, std::uint32_t version = 1) {
  for (const Schema* schema : standard_operators) {
    if (schema->name == name && schema->version == version) return schema;
  }
  return nullptr;
}

// Whether it is one of the eight operators from which all others are made.
constexpr bool is_general(std::string_view name) {
  return name == "copy" || name == "map" || name == "fold" || name == "take" || name == "put" ||
         name == "sort" || name == "scan" || name == "matmul";
}

}  // namespace tenon::hal
