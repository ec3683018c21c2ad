// How the GPU operators divide their work, and which variants they compile. These are counts, and
// say nothing of time.
#include <gmock/gmock.h>

#include "calls.hpp"

namespace tenon::gpu::testing {
namespace {

using hal::operators::map::Op;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;

auto named(const std::string& name) { return Field(&Recorder::Launch::name, name); }

TEST(Plans, LargeWorkHasGroupsEnoughFor132MultiprocessorsInFewLaunches) {
  Recorder recorder;
  for (const tenon_dtype dtype : {TENON_F32, TENON_BF16}) {
    for (const Call& call : bandwidth_calls(dtype)) {
      const auto launches = recorder.launch(call);
      EXPECT_GE(launches.at(0).groups, 4 * 132U) << call.name;
      EXPECT_LE(launches.size(), call.name == "layer_norm_backward" ? 6U : 2U) << call.name;
    }
  }
}

TEST(Plans, ExtentsAndStridesMakeNoNewVariant) {
  Recorder recorder;
  for (const Operand& x :
       {Operand{TENON_F32, {3, 5}, {1, 3}}, {TENON_F32, {70, 2, 9}, {0, 20, 2}}}) {
    recorder.launch(one_node(Op::add, {x, x}, {TENON_F32, x.shape}));
  }
  ASSERT_EQ(recorder.sources.size(), 1U);
  EXPECT_THAT(recorder.sources[0].text, HasSubstr("#define Index u32"));
}

TEST(Plans, AnOperandThatIsNotSmallHasLongIndices) {
  Recorder recorder;
  const Operand x{TENON_U8, {std::int64_t{1} << 33}};
  EXPECT_EQ(recorder.launch({"copy", {x, x}}, false).at(0).groups, 1U << 23);
  EXPECT_THAT(recorder.sources.at(0).text, HasSubstr("#define Index u64"));
}

TEST(Plans, ChannelsLastIsAsFlatAsContiguous) {
  Recorder recorder;
  const Operand last{TENON_F32, {8, 3, 64, 64}, {12288, 1, 192, 3}}, first{TENON_F32, last.shape};
  EXPECT_EQ(recorder.launch(one_node(Op::exp, {last}, last)).at(0).groups,
            recorder.launch(one_node(Op::exp, {first}, first)).at(0).groups);
}

Call linear(std::int64_t rows, tenon_dtype x, tenon_dtype weight, std::int64_t rounding = 0) {
  return {"matmul",
          {{x, {1, rows, 512}}, {weight, {1, 256, 512}}, {}, {x, {1, rows, 256}}},
          {0, 1, 0, rounding},
          2};
}

TEST(Plans, ProductsReachTheLibraryInTheDTypeThatIsAllowed) {
  Recorder recorder;
  const auto library = named("library"), copy = named("tenon_map");
  EXPECT_THAT(recorder.launch(linear(8, TENON_F32, TENON_BF16)),
              ElementsAre(named("tenon_product_rows")));
  EXPECT_THAT(recorder.launch(linear(64, TENON_BF16, TENON_BF16)), ElementsAre(library));
  EXPECT_EQ(recorder.products.back().a.dtype, TENON_BF16);
  EXPECT_THAT(recorder.launch(linear(64, TENON_F32, TENON_BF16)), ElementsAre(copy, library));
  EXPECT_EQ(recorder.products.back().a.dtype, TENON_F32);
  EXPECT_FALSE(recorder.products.back().allows_tf32);
  EXPECT_THAT(recorder.launch(linear(64, TENON_F32, TENON_BF16, hal::operators::to_weights)),
              ElementsAre(copy, library));
  EXPECT_EQ(recorder.products.back().a.dtype, TENON_BF16);
  recorder.launch(linear(64, TENON_F32, TENON_F32, hal::operators::to_tf32));
  EXPECT_TRUE(recorder.products.back().allows_tf32);
}

TEST(Plans, FewRowsGoToTheLibraryIfItTakesLargeWeightsAsTheyAre) {
  Recorder recorder;
  const auto few_rows = [&](tenon_dtype x) {
    return recorder.launch(
        {"matmul",
         {{x, {1, 2, 4096}}, {TENON_BF16, {1, 4096, 4096}}, {}, {x, {1, 2, 4096}}},
         {0, 1}});
  };
  EXPECT_THAT(few_rows(TENON_BF16), ElementsAre(named("library")));
  EXPECT_THAT(few_rows(TENON_F32), ElementsAre(named("tenon_product_rows")));
  recorder.offered = Library{.takes_16_bits = true};
  EXPECT_THAT(few_rows(TENON_BF16), ElementsAre(named("tenon_product_rows")));
}

TEST(Plans, AttentionIsFusedOnTensorCoresAndSplitsTheKeysOfFewQueries) {
  Recorder recorder(DiskCache("off"), Recorder::modern);
  const auto tiles = named("tenon_attention_tiles");
  const auto attend = [&](std::int64_t queries, std::int64_t width) {
    const Operand query{TENON_BF16, {1, queries, 32, width}}, keys{TENON_BF16, {1, 8192, 8, width}};
    return recorder.launch({"attention", {query, keys, keys, {}, {}, {}, query}});
  };
  EXPECT_THAT(attend(2048, 128), ElementsAre(tiles));
  const std::size_t compiled = recorder.sources.size();
  EXPECT_THAT(attend(1, 40), ElementsAre(tiles, named("tenon_attention")));
  EXPECT_THAT(attend(1, 256), ElementsAre(named("tenon_attention"), named("tenon_attention")));
  EXPECT_THROW(attend(2048, 256), hal::Failure);
  EXPECT_EQ(recorder.sources.size(), compiled);
  EXPECT_THAT(recorder.launch(masked_attention_backward(TENON_F16)),
              ElementsAre(tiles, tiles, tiles));
  EXPECT_THROW(recorder.launch(masked_attention_backward(TENON_F32)), hal::Failure);
}

TEST(Plans, ALongDotProductAndManySmallMatricesGoToTheLibrary) {
  Recorder recorder;
  const Operand vector{TENON_F32, {1, 1, 1 << 20}}, small{TENON_F16, {4096, 32, 32}};
  EXPECT_THAT(recorder.launch({"matmul", {vector, vector, {}, {TENON_F32, {1, 1, 1}}}, {0, 1}}),
              ElementsAre(named("library")));
  EXPECT_THAT(recorder.launch({"matmul", {small, small, {}, small}}),
              ElementsAre(named("library")));
}

// A group reads TILE rows of `a` and TILE columns of `b`, once each.
TEST(Plans, WithoutALibraryAProductReadsEachOperandOnceFor64Uses) {
  constexpr std::int64_t m = 1024, n = 2048, k = 512, tile = 64;
  Recorder recorder;
  recorder.offered.reset();
  const auto launches = recorder.launch(
      {"matmul", {{TENON_F32, {1, m, k}}, {TENON_F32, {1, k, n}}, {}, {TENON_F32, {1, m, n}}}});
  ASSERT_THAT(launches, ElementsAre(named("tenon_product_tiles")));
  ASSERT_THAT(recorder.sources.at(0).text,
              HasSubstr("#define TILE " + std::to_string(tile) + '\n'));
  EXPECT_LE(launches[0].groups * tile * k, m * n * k / 64);
}

TEST(Plans, TopKMergesOnlyWhatIsKept) {
  Recorder recorder;
  const auto launches = recorder.launch(
      {"sort", {{TENON_F32, {32, 65536}}, {TENON_F32, {32, 4}}, {TENON_I64, {32, 4}}}, {1, 1}});
  ASSERT_EQ(launches.size(), 7U);
  EXPECT_EQ(launches[1].groups, 32 * 64 * 4 / group_size);
}

}  // namespace
}  // namespace tenon::gpu::testing
