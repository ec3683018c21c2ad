// A Hugging Face model's folder, for which model.safetensors or model.safetensors.index.json
// stands.
#pragma once

#include "services/checkpoint/file.hpp"

namespace tenon::checkpoint {

// The one that transformers would load. Throws if the other may hold newer weights.
Path model_file_in(const Path& folder);

// If `path` has one of those names, the path of the other; else an empty one.
Path rival_of(const Path& path);

// After a save to `path`, renames its rival, so that no program loads the older weights.
void set_rival_aside(const Path& path);

}  // namespace tenon::checkpoint
