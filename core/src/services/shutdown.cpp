// The orderly end of everything that the core has started.
#include "runtime/device/background.hpp"
#include "services/checkpoint/background.hpp"
#include "tenon/runtime.hpp"

namespace tenon {

void shutdown() {
  detail::refuse_in_callback("tenon::shutdown");
  checkpoint::wait_for_earlier_saves();
  // One device's callbacks may use another device.
  detail::finish_background_tasks();
  checkpoint::wait_for_earlier_saves();  // callbacks may have started more
  detail::close_devices();
  wait_for_saves();
}

}  // namespace tenon
