#pragma once

#include "services/checkpoint/state.hpp"

namespace tenon::checkpoint {

// A save's arguments, in a form that another thread can keep.
struct Save {
  Save(Stream given_stream, const std::string& given_path, NamedTensors given_tensors,
       const SaveOptions& options);

  // Throws what is wrong with this rank's arguments, without touching a file.
  void check() const;
  // Waits for the background saves, and then does this one.
  void run() const;
  // Does this one at once, leaving the other cores to the program.
  void run_behind() const;

  Stream stream;
  Path path;  // absolute, since the program may change its folder meanwhile
  NamedTensors tensors;
  // More of them, which are loaded from `source` a block at a time.
  std::map<std::string, const Stored*> streamed;
  const detail::CheckpointState* source = nullptr;  // of a conversion
  detail::SaveSettings settings;
  // Called on rank 0, if set.
  std::function<void()> before_writing;
  std::function<void(const std::function<void()>& put_in_place)> commit;
};

// Gives what `make` does. If that throws, the other ranks of a collective save throw too.
Save prepare(const SaveOptions& options, const std::function<Save()>& make);

}  // namespace tenon::checkpoint
