// Where in the Python program each operator is called, for a profile: the path of `nn.Module`s, and
// the line. In the backward pass that is where the forward pass called it.
#pragma once

#include <string>
#include <string_view>
#include <tenon/trace.hpp>
#include <vector>

namespace torch_tenon {

// Call it once, with the GIL. Lines in those folders are not the user's.
void prepare_origins(std::vector<std::string> library_folders);

// The lines of an origin, which end in a NUL and last as long as the process. It takes the GIL.
std::string_view current_origin();

// While a compiled graph is traced, each of its nodes says where it came from.
inline constinit thread_local std::string_view node_origin;
void set_node_origin(std::string_view lines);

inline tenon::trace::Origin origin_of_call() {
  const bool looks = tenon::trace::recording() && node_origin.empty();
  return tenon::trace::Origin((looks ? current_origin() : node_origin).data());
}

}  // namespace torch_tenon
