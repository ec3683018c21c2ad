// What a device has prepared, and how it runs each call that it has met.
#pragma once

#include <map>
#include <mutex>
#include <set>
#include <unordered_map>

#include "operators/commands/launch.hpp"
#include "runtime/device/device_state.hpp"
#include "support/by_age.hpp"

namespace tenon::detail {

class Lowered;

// How to run a valid call with given attributes, dtypes, shapes and strides.
struct Plan {
  enum class Route : std::uint8_t {
    unknown,
    native,
    nothing,     // all that it writes is empty
    contiguous,  // through contiguous copies of the operands that are not
    widened,     // the same, with 16-bit floats as f32
    lowered,
    sent_to_host,  // as TENON_ON_HOST asks
    fallback,
  };

  Route route = Route::unknown;
  const hal::Schema* schema = nullptr;  // the lowest version that expresses the call
  std::shared_ptr<Kernel> kernel;       // for `native`; for `fallback`, one that holds the refusal
  std::uint64_t workspace_bytes = 0;
  std::shared_ptr<const Lowered> lowered;
  std::size_t steps = 0;  // of the lowering, and of the lowerings of those
};

// A signature as numbers: the operator, its attributes and its operands' dtypes, ranks and layouts;
// then, where the device compiles per shape, all their extents.
using KernelKey = std::vector<std::int64_t>;

// The schema that stands for a plugin's own operator, as called with certain attributes.
struct OwnSchema {
  std::vector<std::string> names;
  std::vector<hal::OperandSchema> operands;
  std::vector<hal::AttributeSchema> attributes;
  std::vector<hal::ScalarSchema> scalars;
  hal::Schema schema;
};

// It has its own lock. Past `capacity` plans or kernels, or `step_capacity` steps in all plans, the
// one that has gone unused longest is evicted; a kernel that a plan or a graph holds stays.
class KernelCache : public Attachment {
 public:
  static constexpr Place place = kernels;
  static constexpr std::size_t capacity = 4096;
  static constexpr std::size_t step_capacity = 65536;

  explicit KernelCache(DeviceState&) {}

  // Plans are told apart by a 64-bit hash alone. With so few of them, a new call is mistaken for a
  // known one with a chance of about 2^-50.
  Plan find_plan(std::uint64_t key) {
    const std::scoped_lock lock(mutex_);
    const Plan* const plan = plans_.use(key);
    return plan != nullptr ? *plan : Plan{};
  }
  void add_plan(std::uint64_t key, const Plan& plan);

  std::shared_ptr<Kernel> find_kernel(const KernelKey& key);
  // Gives the one that is kept, which is another if another thread was first.
  std::shared_ptr<Kernel> add_kernel(const KernelKey& key, const std::shared_ptr<Kernel>& kernel);

  // Of the compiled kernels whose keys agree longest with `key`, and at least up to `least`: where
  // they differ from it, and what they have there. Those are the smallest `most` values and the
  // largest.
  struct Neighbours {
    std::size_t place = 0;
    std::vector<std::int64_t> values;
  };
  Neighbours neighbours(const KernelKey& key, std::size_t least, std::size_t most);

  // `make` fills a new one. It lives as long as the device.
  const hal::Schema& own_schema(const std::vector<std::string>& names,
                                const std::function<void(OwnSchema&)>& make);
  // Whether this is the first time.
  bool note_fallback(std::string_view operator_name);

 private:
  using Kernels = ByAge<KernelKey, std::shared_ptr<Kernel>, std::map>;

  std::mutex mutex_;
  std::map<std::vector<std::string>, OwnSchema> own_schemas_;
  ByAge<std::uint64_t, Plan, std::unordered_map> plans_;
  std::size_t steps_ = 0;
  Kernels compiled_;
  Kernels declined_;
  std::set<std::string, std::less<>> fallbacks_;
};

}  // namespace tenon::detail
