// The models that the tests use. make_references.py makes the tiny one and the reference values.
#pragma once

#include "generate/engine.hpp"
#include "hub/json.hpp"
#include "support/support.hpp"

namespace tenon::testing {

inline std::filesystem::path data_dir() { return source_dir() / "tests/generate/data"; }
inline std::filesystem::path tiny_model() { return data_dir() / "tiny"; }

inline std::vector<hub::Token> ids_of(const hub::Json& reference) {
  std::vector<hub::Token> ids;
  for (const hub::Json& id : reference["ids"].list()) ids.push_back(id.integer());
  return ids;
}

// Runs the engine to its end, and gives each request's tokens.
inline std::vector<std::vector<hub::Token>> drain(generate::Engine& engine, std::size_t requests) {
  std::vector<std::vector<hub::Token>> tokens(requests);
  while (!engine.done()) {
    for (const generate::Update& update : engine.step()) {
      if (update.token) tokens[update.request].push_back(*update.token);
    }
  }
  return tokens;
}

}  // namespace tenon::testing
