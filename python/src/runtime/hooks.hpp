#pragma once

namespace torch_tenon {

// Makes Tenon PyTorch's PrivateUse1 backend: its allocators, generators and hooks.
void register_runtime();

}  // namespace torch_tenon
