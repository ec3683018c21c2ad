// `torch.distributed` for tensors on Tenon, which travel through pinned memory to gloo.
#pragma once

namespace torch_tenon {

void register_collectives();

// At exit. It waits for those that are delivering their results.
void end_collectives();

}  // namespace torch_tenon
