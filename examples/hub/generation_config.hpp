// The settings with which transformers generates from a model's folder.
#pragma once

#include <filesystem>
#include <initializer_list>
#include <string_view>

#include "hub/json.hpp"

namespace tenon::hub {

// generation_config.json or, in a folder without one, config.json, where older models keep them.
Json read_generation_config(const std::filesystem::path& folder);

// Throws, naming it, for a setting that would change the output and is not among `obeyed`. Those
// that only shape random draws, such as min_p, matter only if `sampling`. The special tokens' ids
// and the tables that list tokens, such as lang_to_id, are not counted as settings.
void refuse_other_settings(const Json& settings, std::initializer_list<std::string_view> obeyed,
                           bool sampling = false);

}  // namespace tenon::hub
