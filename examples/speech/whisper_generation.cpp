#include "whisper_generation.hpp"

#include <algorithm>
#include <cctype>
#include <cmath>

#include "hub/generation_config.hpp"
#include "tenon/error.hpp"

namespace tenon::speech {
namespace {

using hub::Json;
using hub::Token;

// The names that stand for Whisper's language codes in a generation_config.json.
constexpr std::string_view language_names =
    ",afrikaans=af,albanian=sq,amharic=am,arabic=ar,armenian=hy,assamese=as,azerbaijani=az,"
    "bashkir=ba,basque=eu,belarusian=be,bengali=bn,bosnian=bs,breton=br,bulgarian=bg,burmese=my,"
    "cantonese=yue,castilian=es,catalan=ca,chinese=zh,croatian=hr,czech=cs,danish=da,dutch=nl,"
    "english=en,estonian=et,faroese=fo,finnish=fi,flemish=nl,french=fr,galician=gl,georgian=ka,"
    "german=de,greek=el,gujarati=gu,haitian=ht,haitian creole=ht,hausa=ha,hawaiian=haw,hebrew=he,"
    "hindi=hi,hungarian=hu,icelandic=is,indonesian=id,italian=it,japanese=ja,javanese=jw,"
    "kannada=kn,kazakh=kk,khmer=km,korean=ko,lao=lo,latin=la,latvian=lv,letzeburgesch=lb,"
    "lingala=ln,lithuanian=lt,luxembourgish=lb,macedonian=mk,malagasy=mg,malay=ms,malayalam=ml,"
    "maltese=mt,mandarin=zh,maori=mi,marathi=mr,moldavian=ro,moldovan=ro,mongolian=mn,myanmar=my,"
    "nepali=ne,norwegian=no,nynorsk=nn,occitan=oc,panjabi=pa,pashto=ps,persian=fa,polish=pl,"
    "portuguese=pt,punjabi=pa,pushto=ps,romanian=ro,russian=ru,sanskrit=sa,serbian=sr,shona=sn,"
    "sindhi=sd,sinhala=si,sinhalese=si,slovak=sk,slovenian=sl,somali=so,spanish=es,sundanese=su,"
    "swahili=sw,swedish=sv,tagalog=tl,tajik=tg,tamil=ta,tatar=tt,telugu=te,thai=th,tibetan=bo,"
    "turkish=tr,turkmen=tk,ukrainian=uk,urdu=ur,uzbek=uz,valencian=ca,vietnamese=vi,welsh=cy,"
    "yiddish=yi,yoruba=yo,";

}  // namespace

std::string language_code(std::string name) {
  for (char& c : name) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  if (name.starts_with("<|") && name.ends_with("|>")) return name.substr(2, name.size() - 4);
  const std::size_t entry = language_names.find("," + name + "=");
  if (entry == std::string_view::npos) return name;
  const std::string_view rest = language_names.substr(entry + name.size() + 2);
  return std::string(rest.substr(0, rest.find(',')));
}

WhisperGeneration::WhisperGeneration(const std::filesystem::path& folder, const Json& config,
                                     std::int64_t classes)
    : file_(hub::read_generation_config(folder)),
      forced_((file_["forced_decoder_ids"] ? file_ : config)["forced_decoder_ids"]),
      classes_(classes),
      task_(file_["task"].text_or("")) {
  const Json end = file_["eos_token_id"];
  for (const Json& id : end.is_list() ? end.list() : std::vector{end}) ends_.push_back(token(id));
  if (ends_.empty()) end.refuse("it must name a token");
  const Json saved = file_["language"];
  const Json language = saved ? find_language(saved.text()) : saved;
  if (saved && !language) saved.refuse("lang_to_id has no such language");
  if (file_["task"] && !file_["task_to_id"][task_])
    file_["task"].refuse("task_to_id has no such task");
  make_prompt(language);
}

Token WhisperGeneration::token(const Json& id) const {
  return static_cast<Token>(id.integer(0, classes_ - 1));
}

Json WhisperGeneration::find_language(const std::string& name) const {
  return file_["lang_to_id"]["<|" + language_code(name) + "|>"];
}

void WhisperGeneration::make_prompt(const Json& language) {
  prompt_ = {token(file_["decoder_start_token_id"])};
  const bool has_task = !task_.empty();
  // forced_decoder_ids is the older way to say both, and either of the newer settings replaces it.
  for (const Json& entry : language || has_task ? std::vector<Json>{} : forced_.list()) {
    const std::vector<Json> pair = entry.list();
    if (pair.size() != 2 || pair[0].integer() != std::ssize(prompt_)) {
      forced_.refuse("it must list [position, token] for the positions 1, 2 and so on");
    }
    prompt_.push_back(pair[1] ? token(pair[1]) : detected);
  }
  const bool detects = !language && !file_["lang_to_id"].fields().empty();
  if (prompt_.size() == 1) prompt_.push_back(language ? token(language) : detected);
  prompt_.erase(std::remove(prompt_.begin() + (detects ? 2 : 1), prompt_.end(), detected),
                prompt_.end());
  const Json tasks = file_["task_to_id"];
  if (has_task || (language && tasks))
    prompt_.push_back(token(tasks[has_task ? task_ : "transcribe"]));
  const Json no_timestamps = file_["no_timestamps_token_id"];
  if (no_timestamps && prompt_.back() != token(no_timestamps)) {
    prompt_.push_back(token(no_timestamps));
  }
}

void WhisperGeneration::set_language(const std::string& name) {
  const bool english_only = !file_["is_multilingual"].boolean_or(true);
  if (english_only && language_code(name) == "en") return;
  if (!english_only && !file_["lang_to_id"]) {
    file_["lang_to_id"].refuse("choosing a language needs it");
  }
  if (english_only || !find_language(name)) {
    throw Error(ErrorCode::invalid_argument,
                "the model has no language '" + name + "'; give a code such as en");
  }
  make_prompt(find_language(name));
}

void WhisperGeneration::set_prompt(const std::string& language, const std::string& task) {
  task_ = task.empty() && file_["task_to_id"]["transcribe"] ? "transcribe" : task;
  make_prompt(find_language(language));
}

std::string WhisperGeneration::language_of(Token token) const {
  for (const auto& [name, id] : file_["lang_to_id"].fields()) {
    if (id.integer() == token) return language_code(name);
  }
  return "";
}

std::map<std::string, std::string> WhisperGeneration::prompt_settings() const {
  std::map<std::string, std::string> settings;
  if (const std::string code = prompt_.size() > 1 ? language_of(prompt_[1]) : ""; !code.empty()) {
    settings["language"] = code;
  }
  for (const auto& [name, id] : file_["task_to_id"].fields()) {
    if (std::ranges::count(prompt_, id.integer()) > 0) settings["task"] = name;
  }
  return settings;
}

std::vector<float> WhisperGeneration::penalties() const {
  std::vector<float> table(static_cast<std::size_t>(choice_count * classes_));
  std::fill(table.begin() + any_language * classes_, table.end(), -INFINITY);
  const auto set = [&](Choice choice, const Json& id, float penalty) {
    // transformers' defaults list tokens that a small vocabulary does not have.
    if (id.integer() >= 0 && id.integer() < classes_) {
      table[static_cast<std::size_t>(choice * classes_ + id.integer())] = penalty;
    }
  };
  for (const Json& id : file_["suppress_tokens"].list()) {
    for (const Choice choice : {first_word, later_word}) set(choice, id, -INFINITY);
  }
  for (const Json& id : file_["begin_suppress_tokens"].list()) set(first_word, id, -INFINITY);
  for (const auto& [name, id] : file_["lang_to_id"].fields()) set(any_language, id, 0);
  return table;
}

void WhisperGeneration::require_greedy() const {
  // transformers ignores a Whisper folder's do_sample.
  hub::refuse_other_settings(
      file_, {"begin_suppress_tokens", "do_sample", "forced_decoder_ids", "language", "max_length",
              "max_new_tokens", "suppress_tokens", "task"});
}

std::int64_t WhisperGeneration::most_words(std::int64_t room) const {
  // For Whisper, neither of the two counts the prompt.
  const Json limit = file_[file_["max_new_tokens"] ? "max_new_tokens" : "max_length"];
  return limit ? std::min(room, limit.integer(1)) : room;
}

}  // namespace tenon::speech
