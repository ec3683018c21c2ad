#include "tenon/hal/descriptor.hpp"

namespace tenon::detail {
namespace {

// Drivers and other libraries open files too, and take no care.
[[gnu::constructor]] void reserve_at_load() { hal::reserve_standard_descriptors(); }

}  // namespace
}  // namespace tenon::detail
