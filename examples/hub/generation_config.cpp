#include "hub/generation_config.hpp"

#include <algorithm>
#include <optional>

#include "hub/model_folder.hpp"

namespace tenon::hub {
namespace {

struct Setting {
  const char* name;
  std::optional<double> neutral;  // a number that changes nothing, as null, false and [] never do
};

// transformers itself ignores names that it does not know. Of those that it knows, the ones left
// out here concern speed, what is returned beside the tokens, or beams, which num_beams turns on.
constexpr Setting always[]{{"bad_words_ids"},
                           {"begin_suppress_tokens"},
                           {"constraints"},
                           {"do_sample"},
                           {"dola_layers"},
                           {"encoder_no_repeat_ngram_size", 0},
                           {"encoder_repetition_penalty", 1},
                           {"exponential_decay_length_penalty"},
                           {"force_words_ids"},
                           {"forced_bos_token_id"},
                           {"forced_eos_token_id"},
                           {"guidance_scale", 1},
                           {"max_length"},
                           {"max_new_tokens"},
                           {"max_time"},
                           {"min_length", 0},
                           {"min_new_tokens", 0},
                           {"no_repeat_ngram_size", 0},
                           {"num_beams", 1},
                           {"num_return_sequences", 1},
                           {"penalty_alpha", 0},
                           {"repetition_penalty", 1},
                           {"sequence_bias"},
                           {"stop_strings"},
                           {"suppress_tokens"},
                           {"token_healing"},
                           {"watermarking_config"},
                           // Whisper's own.
                           {"compression_ratio_threshold"},
                           {"condition_on_prev_tokens"},
                           {"forced_decoder_ids"},
                           {"language"},
                           {"logprob_threshold"},
                           {"no_speech_threshold"},
                           {"return_timestamps"},
                           {"task"}};

constexpr Setting when_sampling[]{{"epsilon_cutoff", 0}, {"eta_cutoff", 0}, {"min_p", 0},
                                  {"temperature", 1},    {"top_h"},         {"top_k", 0},
                                  {"top_p", 1},          {"typical_p", 1}};

bool changes_nothing(const Json& value, const Setting& setting) {
  if (value.is_number()) return value.number() == setting.neutral;
  if (value.is_boolean()) return !value.boolean();
  return !value || (value.is_list() && value.size() == 0);
}

}  // namespace

Json read_generation_config(const std::filesystem::path& folder) {
  const auto own = folder / "generation_config.json";
  return Json::read(is_there(own) ? own : folder / "config.json");
}

void refuse_other_settings(const Json& settings, std::initializer_list<std::string_view> obeyed,
                           bool sampling) {
  const auto check = [&](const Setting& setting) {
    const Json value = settings[setting.name];
    if (std::ranges::count(obeyed, setting.name) == 0 && !changes_nothing(value, setting)) {
      value.refuse("this program cannot obey that setting; remove it to run the model without it");
    }
  };
  std::ranges::for_each(always, check);
  if (sampling) std::ranges::for_each(when_sampling, check);
}

}  // namespace tenon::hub
