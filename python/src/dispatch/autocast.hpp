#pragma once

namespace torch_tenon {

// Gives `torch.autocast("tenon")` the policies that it has on CUDA.
void register_autocast();

}  // namespace torch_tenon
