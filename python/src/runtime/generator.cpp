#include "runtime/generator.hpp"

#include <ATen/EmptyTensor.h>

#include <cstring>

#include "graphs/draws.hpp"
#include "runtime/devices.hpp"

namespace torch_tenon {
namespace {

class Generator final : public c10::GeneratorImpl {
 public:
  explicit Generator(c10::DeviceIndex index, std::uint64_t seed = c10::default_rng_seed_val)
      : GeneratorImpl({device_type, index}, c10::DispatchKeySet(c10::DispatchKey::PrivateUse1)),
        state_{static_cast<std::int64_t>(seed), 0} {}

  void set_current_seed(std::uint64_t seed) override { set({static_cast<std::int64_t>(seed), 0}); }
  std::uint64_t current_seed() const override { return state_.seed; }
  std::uint64_t seed() override {
    set_current_seed(c10::detail::getNonDeterministicRandom());
    return current_seed();
  }
  void set_offset(std::uint64_t offset) override {
    state_.counter = static_cast<std::int64_t>(offset);
  }
  std::uint64_t get_offset() const override { return state_.counter; }

  c10::intrusive_ptr<c10::TensorImpl> get_state() const override {
    const at::TensorBase bytes = at::detail::empty_cpu({sizeof state_}, at::kByte);
    const RandomState state = CapturedDraws::state_of(handle()).value_or(state_);
    std::memcpy(bytes.mutable_data_ptr(), &state, sizeof state);
    return bytes.getIntrusivePtr();
  }
  void set_state(const c10::TensorImpl& bytes) override {
    at::detail::check_rng_state(bytes);
    TORCH_CHECK(bytes.numel() == sizeof state_, "a random state of Tenon has ", sizeof state_,
                " bytes, and this one has ", bytes.numel());
    RandomState state{};
    std::memcpy(&state, bytes.data(), sizeof state);
    set(state);
  }

 private:
  at::Generator handle() const {
    return at::Generator(
        c10::intrusive_ptr<GeneratorImpl>::reclaim_copy(const_cast<Generator*>(this)));
  }
  void set(RandomState state) {
    if (!CapturedDraws::set_state(handle(), state)) state_ = state;
  }

  Generator* clone_impl() const override {
    auto* const copy = new Generator(device_.index());
    copy->state_ = state_;
    return copy;
  }

  RandomState state_;
};

}  // namespace

at::Generator new_generator(c10::DeviceIndex index) {
  return at::make_generator<Generator>(checked_index(index));
}

const at::Generator& default_generator(c10::DeviceIndex index) {
  // Seeding them all must not look for devices, since every `torch.manual_seed` does it.
  static const auto& all = *[] {
    auto* const made = new std::vector<at::Generator>;
    for (c10::DeviceIndex each = 0; each < max_devices; ++each) {
      made->push_back(
          at::make_generator<Generator>(each, c10::detail::getNonDeterministicRandom()));
    }
    return made;
  }();
  return all.at(index < 0 ? current_device() : index);
}

at::Generator generator_or_default(const MaybeGenerator& given) {
  at::Generator generator = given && given->defined() ? *given : default_generator(-1);
  TORCH_CHECK(generator.device().type() == device_type,
              "Expected a 'tenon' device type for generator but found '", generator.device().type(),
              "'");
  return generator;
}

RandomState take_counts(at::Generator generator, std::uint64_t count) {
  const std::scoped_lock lock(generator.mutex());
  const std::uint64_t counter = generator.get_offset();
  generator.set_offset(counter + count);
  return {static_cast<std::int64_t>(generator.current_seed()), static_cast<std::int64_t>(counter)};
}

}  // namespace torch_tenon
