// How kernels are checked: a case says what to compute, and the fixture tries it in many forms.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <optional>

#include "reference/reference.hpp"
#include "tool/inputs.hpp"
#include "tool/launch.hpp"
#include "tool/settings.hpp"

namespace tenon::conform {

using Case = std::function<Call(Inputs&)>;

// A check counts as not offered if the plugin declined every call in it.
class Operator : public testing::Test {
 public:
  static void TearDownTestSuite();
  void SetUp() override;
  void TearDown() override;

  // Tries the case in every placement and precision, and in place if the schema allows that.
  void sweep(const Case& make);
  // Tries it in three forms: for one of many cases that differ little.
  void probe(const Case& make);
  // The same, unless sizes are to be small.
  void probe_large(const Case& make);
  // Tries it with f64 for its floats.
  void probe_f64(const Case& make);
  // Tries it in one mixture of placements and precisions.
  void once(const Case& make);
  void trial(const Case& make, Placement placement, Precision precision = Precision::f32,
             bool in_place = false);

  // Runs a call twice, and compares the outcome with the reference and with itself. A declined call
  // is offered again as the core would offer it, and then as its lowering. Returns nothing if it
  // fails or is still declined.
  std::optional<Outcome> verify(const Call& given, const Arrangement& arrangement = {});

  // Compares `gradient` with central differences of `loss` in each element of `input`.
  static void expect_gradient(const char* name, const Array& gradient, Array& input,
                              const std::function<double()>& loss);

 private:
  std::optional<Outcome> verify_lowered(const Call& call, const Arrangement& arrangement);
  void decline(const Call& call, const Arrangement& arrangement, const std::string& reason);
  void fail(const std::string& what, const char* part, const Call& call,
            const Arrangement& arrangement);

  std::uint64_t trials_ = std::uint64_t{settings.seed} << 32;  // each trial's seed
  int accepted_ = 0;
  int failures_ = 0;
  std::string declined_;
};

// The sum of the products: as a loss, its gradient for `values` is `weights`.
double dot(const std::vector<double>& values, const Array& weights);

// Shapes for elementwise operators, on both sides of common vector and work-group sizes.
inline const std::vector<Shape> elementwise_shapes{{},      {1},           {7},  {3, 5},
                                                   {5, 67}, {2, 3, 1, 17}, {259}};
inline const Shape large_shape{131, 1031};
inline const Shape rank_8_shape{2, 3, 2, 1, 2, 3, 2, 2};
inline const std::vector<double> special_values{0,        -0.0,      1,           -2.5,
                                                infinity, -infinity, not_a_number};

}  // namespace tenon::conform
