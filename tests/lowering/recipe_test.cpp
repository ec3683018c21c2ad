// The recipes themselves, with no device.
#include "lowering/recipe.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "tenon/hal/dtype.hpp"
#include "tenon/hal/operators.hpp"

namespace tenon::lowering {
namespace {

using Letters = std::map<char, std::int64_t>;

View f32(const Extents& shape) { return View::contiguous(0, TENON_F32, shape); }

std::optional<Recipe> lower(Step call) {
  for (std::size_t i = 0; i < call.operands.size(); ++i) {
    if (!call.operands[i]) continue;
    call.operands[i].base = static_cast<int>(i);
    call.operands[i].offset = 0;
  }
  return lower(*call.schema, call.operands, call.attributes);
}

// A call with every operand, in f32 where it can be. An axis has extent 8 unless `letters` or the
// schema's example says otherwise.
Step example(const hal::Schema& schema, Letters letters = {}) {
  for (std::size_t i = 0; i < schema.example.size(); i += 2) {
    letters.emplace(schema.example[i], schema.example[i + 1] - '0');
  }
  Step call{&schema, {}, {}, {}};
  for (const hal::OperandSchema& operand : schema.operands) {
    Extents shape;
    for (const char symbol : operand.dimensions) {
      shape.push_back(symbol == '2' ? 2 : letters.emplace(symbol, 8).first->second);
    }
    constexpr tenon_dtype preferred[]{TENON_F32, TENON_I32, TENON_I64, TENON_BOOL};
    const tenon_dtype dtype = *std::ranges::find_if(
        preferred, [&](tenon_dtype each) { return hal::contains(operand.dtypes, each); });
    call.operands.push_back(View::contiguous(0, dtype, shape));
  }
  for (const hal::AttributeSchema& attribute : schema.attributes) {
    call.attributes.push_back(attribute.least);
  }
  return call;
}

// 3 by 3, with padding, from `channels` channels to as many.
Step convolution(const hal::Schema& schema, std::int64_t batch, std::int64_t channels,
                 std::int64_t side) {
  Step call{&schema, {}, {1, 1, 1, 1, 1, 0, 1, 1, 1, 1, 0}, {}};
  for (const hal::OperandSchema& operand : schema.operands) {
    call.operands.push_back(operand.name == "bias" ? f32({channels})
                            : operand.name.ends_with("weight")
                                ? f32({channels, channels, 3, 3})
                                : f32({batch, channels, side, side}));
  }
  return call;
}

// What a call comes to on a device that has only the general operators, and one-node maps.
struct Needs {
  std::int64_t peak_bytes = 0;
  bool f64 = false;
};

Needs needs_of(const Step& call) {
  Needs needs{.f64 = std::ranges::count(call.operands, TENON_F64, &View::dtype) != 0};
  const std::optional<Recipe> recipe = lower(call);
  if (!recipe) {
    EXPECT_TRUE(hal::is_general(call.schema->name)) << call.schema->name << " has no lowering";
    return needs;
  }
  // A temporary lives from its first step to its last.
  std::map<int, std::pair<std::size_t, std::size_t>> lives;
  for (std::size_t i = 0; i < recipe->steps.size(); ++i) {
    for (const View& operand : recipe->steps[i].operands) {
      lives.try_emplace(operand.base, i, i).first->second.second = i;
    }
  }
  std::vector<std::int64_t> changes(recipe->steps.size() + 1);
  for (const View& temporary : recipe->temporaries) {
    const std::int64_t bytes = temporary.count() * hal::element_size(temporary.dtype);
    changes[lives[temporary.base].first] += bytes;
    changes[lives[temporary.base].second + 1] -= bytes;
  }
  std::int64_t live = 0;
  for (std::size_t i = 0; i < recipe->steps.size(); ++i) {
    const Needs inner = needs_of(recipe->steps[i]);
    live += changes[i];
    needs = {std::max(needs.peak_bytes, live + inner.peak_bytes), needs.f64 || inner.f64};
  }
  return needs;
}

TEST(Recipe, EveryOtherOperatorComesDownToTheGeneralOnesWithoutF64) {
  for (const hal::Schema* schema : hal::standard_operators) {
    if (hal::is_general(schema->name)) continue;
    SCOPED_TRACE(schema->name);
    const bool convolves = schema->name.starts_with("convolution");
    EXPECT_FALSE(needs_of(convolves ? convolution(*schema, 2, 3, 5) : example(*schema)).f64);
  }
}

TEST(Recipe, EverydayOperatorsAreOneStepWithNoTemporary) {
  for (const char* name : {"fill", "select", "binary", "unary", "gelu_backward", "reduce", "gather",
                           "scatter", "random", "conv1d", "update_loss_scale"}) {
    const Recipe recipe = lower(example(*hal::find_schema(name))).value();
    EXPECT_EQ(recipe.steps.size(), 1U) << name;
    EXPECT_TRUE(recipe.temporaries.empty()) << name;
  }
}

TEST(Recipe, OnlyAProductOfFloatsComesDownToVersion1) {
  Step call = example(hal::operators::matmul::v2::schema);
  call.attributes.back() = hal::operators::to_tf32;
  EXPECT_EQ(lower(call).value().steps.at(0).schema, &hal::operators::matmul::schema);
  for (View& operand : call.operands) operand.dtype = TENON_I32;
  EXPECT_FALSE(lower(call));
}

constexpr std::int64_t most_bytes = 320 << 20;

TEST(Recipe, AttentionNeedsLittleMemoryWhateverIsLarge) {
  // Each has a GiB of scores.
  const Letters sizes[]{{{'B', 256}, {'S', 256}, {'H', 4}, {'G', 2}, {'Q', 512}, {'K', 512}},
                        {{'B', 1}, {'S', 1}, {'H', 64}, {'G', 64}, {'Q', 2048}, {'K', 2048}},
                        {{'B', 1}, {'S', 1}, {'H', 1}, {'G', 1}, {'Q', 16384}, {'K', 16384}}};
  for (const char* name : {"attention", "attention_backward"}) {
    for (const Letters& size : sizes) {
      Step call = example(*hal::find_schema(name, 2), size);
      call.attributes[0] = 1;
      EXPECT_LT(needs_of(call).peak_bytes, most_bytes) << name;
      EXPECT_LT(lower(call).value().steps.size(), 1000U) << name;
    }
  }
}

TEST(Recipe, ConvolutionNeedsLittleMemoryWhateverIsLarge) {
  for (const hal::Schema* schema : hal::standard_operators) {
    if (!schema->name.starts_with("convolution")) continue;
    for (const Step& call : {convolution(*schema, 128, 64, 56), convolution(*schema, 1, 128, 512),
                             convolution(*schema, 1, 1, 2048)}) {
      EXPECT_LT(needs_of(call).peak_bytes, most_bytes) << schema->name;
      EXPECT_LT(lower(call).value().steps.size(), 1000U) << schema->name;
    }
  }
}

}  // namespace
}  // namespace tenon::lowering
