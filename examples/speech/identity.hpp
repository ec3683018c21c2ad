// What a fine-tuning run must keep from its start to its end.
#pragma once

#include "training_set.hpp"

namespace tenon::speech {

// Stands for the language of a run that has none.
inline constexpr const char* no_language = "none";

// As examples::Run::Identity. The weights must still be those of the `original` folder.
Metadata identity_of(const FinetuneSettings& settings, const std::filesystem::path& original,
                     const Stream& stream, const Model& model, const std::vector<Clip>& clips,
                     int version);

}  // namespace tenon::speech
